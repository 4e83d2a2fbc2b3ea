"""Figures of how a run's fits converged: the reference's chains, and the optimisers' traces."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ppl_compare.inference.sampling.convergence import CERTIFIED_ESS, compute_statistic
from ppl_compare.reports.document import FigureSpec, MethodStyle, Style
from ppl_compare.reports.marks import GUIDE, get_spaced_indices
from ppl_compare.studies.store import Run

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid

MAX_ROWS, MAX_CHAINS, MAX_DRAWS, MAX_MEMBERS, RANK_BINS = 20, 16, 250, 10, 10
CHAIN_COLOURS = ("#332288", "#88CCEE", "#DDCC77", "#AA4499")


def _plot_chains(tree: xr.DataTree, layout: FigureGrid) -> None:
    f = tree["posterior/f"].isel(row=get_spaced_indices(tree["posterior"].sizes["row"], MAX_ROWS))
    values, y_label = f.to_numpy(), "mean function"
    if values.ndim == 4:
        top_class = values.mean((0, 1), keepdims=True).argmax(-1, keepdims=True)
        values, y_label = np.take_along_axis(values, top_class, -1)[..., 0], "top class probability"
    bulk, tail = (compute_statistic(values, kind) for kind in ("bulk", "tail"))
    chains, row = values[..., bulk.argmin()], f["row"].to_numpy()[bulk.argmin()]

    ranks = layout.panel(
        f"Ranks by chain, at row {row}", "rank among all draws", "share of the chain's draws"
    )
    trace = layout.panel(f"Trace, at row {row}", "draw", y_label)
    relative_ranks = (chains.argsort(None).argsort().reshape(chains.shape) + 0.5) / chains.size
    indices = get_spaced_indices(chains.shape[1], MAX_DRAWS)
    for chain, draws in enumerate(chains[:MAX_CHAINS]):
        colour = CHAIN_COLOURS[chain % len(CHAIN_COLOURS)]
        counts, edges = np.histogram(relative_ranks[chain], RANK_BINS, (0, 1))
        ranks.plot(edges, np.append(counts, counts[-1]) / len(draws), color=colour, drawstyle="steps-post")
        trace.plot(indices, draws[indices], color=colour, linewidth=0.5)
    ranks.plot([0, 1], [1 / RANK_BINS] * 2, **GUIDE)
    ranks.set_ylim(0, max(2 / RANK_BINS, ranks.get_ylim()[1]))

    axes = layout.panel("ESS: bulk (dots), tail (×)", "test rows, by bulk ESS", "effective draws")
    order = bulk.argsort()
    axes.plot(bulk[order], linestyle="none", marker=".", color="black")
    axes.plot(tail[order], linestyle="none", marker="x", color="black")
    axes.plot([-0.5, len(bulk) - 0.5], [CERTIFIED_ESS] * 2, **GUIDE)
    axes.set(xticks=[], ylim=(0, None))

    if "sample_stats" in tree.children and "energy" in tree["sample_stats"]:
        energy = tree["sample_stats/energy"].to_numpy().astype(float)
        samples = [a[np.isfinite(a)] for a in (energy - energy.mean(), np.diff(energy))]
        edges = np.histogram_bin_edges(np.concatenate(samples), 40)
        levels, changes = (np.histogram(a, edges)[0] / max(len(a), 1) for a in samples)
        axes = layout.panel("Energy (grey), changes (line)", "energy, centred", "share of draws")
        axes.fill_between((edges[1:] + edges[:-1]) / 2, levels, color="#c8c8c8", linewidth=0)
        axes.plot((edges[1:] + edges[:-1]) / 2, changes, color="black")


def build_chain_figures(run: Run) -> Iterator[FigureSpec]:
    if label := run.record["reference"]["label"]:
        caption = (
            f"The reference's predictions at up to {MAX_ROWS} test rows, with ranks and trace at the one of "
            f"lowest ESS, for up to {MAX_CHAINS} chains. Chains that agree have flat ranks and traces that "
            f"overlap. The dashed ESS is the {CERTIFIED_ESS} that certification needs."
        )
        yield FigureSpec("chains", caption, partial(_plot_chains, run.fits[label]))


def _plot_training(
    traces: Mapping[str, xr.Dataset], styles: Mapping[str, MethodStyle], layout: FigureGrid
) -> None:
    for label, group in traces.items():
        name, values = next(iter(group.data_vars.items()))
        axes = layout.panel(label, "step", "ELBO" if name == "elbo" else str(name))
        members = values.to_numpy()[:MAX_MEMBERS]
        style: Style = {
            "linewidth": 1.3 if len(members) == 1 else 0.7,
            "marker": "." if members.shape[1] == 1 else "",
        }
        axes.plot(group["step"].to_numpy(), members.T, color=styles[label].colour, **style)


def build_training_figures(run: Run, styles: Mapping[str, MethodStyle]) -> Iterator[FigureSpec]:
    if traces := {
        label: tree.children["training"].to_dataset()
        for label, tree in run.fits.items()
        if "training" in tree.children
    }:
        caption = (
            f"Training, a line a member, for up to {MAX_MEMBERS}. A method that has converged ends flat."
        )
        yield FigureSpec("training", caption, partial(_plot_training, traces, styles))
