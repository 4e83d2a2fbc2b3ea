"""The reference's kept draws: extend, thin, discard and summarise them."""

import math
import time
from dataclasses import replace

import jax
import numpy as np

from ppl_compare.inference.sampling import planning
from ppl_compare.inference.sampling.checkpoint import SamplerState
from ppl_compare.inference.sampling.convergence import compute_statistic, predict_monitored_values
from ppl_compare.inference.sampling.loop import ADDITIVE_STATS, Chains, Draws, concatenate_draws
from ppl_compare.inference.sampling.stationarity import list_drifting
from ppl_compare.models.adapter import Data

SUMMARY_VALUES = 32  # values of the mean at which convergence is estimated between rounds
GRADIENT_DRAWS = 128  # the last draws of each chain whose gradients are kept, for adaptation


def extend_draws(state: SamplerState, seconds: float) -> SamplerState:
    """Continue the current round until it ends, the deadline passes or `seconds` have passed."""
    deadline = state.chains.deadline
    chains = replace(state.chains, deadline=min(deadline, time.perf_counter() + seconds))
    chains, draws = chains.run(state.pending_count, state.thin)
    kept = concatenate_draws(state.kept, draws) if state.kept else draws
    kept = kept._replace(gradient=kept.gradient[:, -GRADIENT_DRAWS:].copy())
    return SamplerState(
        replace(chains, deadline=deadline), kept, state.thin, state.pending_count - draws.length
    )


def _halve_draws(draws: Draws) -> Draws:
    """Every other draw, with the step count and the mean rates of each pair."""
    start, gradient = draws.length % 2, draws.gradient
    dropped, kept = (jax.tree.map(lambda array, i=i: array[:, start + i :: 2], draws) for i in (0, 1))
    sums = {name: dropped.stats[name] + kept.stats[name] for name in ADDITIVE_STATS}
    rates = {name: sums[name] / 2 for name in ("acceptance_rate", "diverging")}
    return Draws(kept.weights, gradient, kept.stats | sums | rates)


def discard_draws(draws: Draws, count: int) -> Draws:
    """Without the first `count` draws of each chain."""
    return jax.tree.map(lambda array: array[:, count - draws.length :], draws)


def start_round(state: SamplerState, draw_count: int, requested_ess: int) -> SamplerState:
    """A round of `draw_count` more draws, at a thinning that lets all draws fit in memory."""
    chains, kept = state.chains, state.kept
    halvings, draw_count = planning.plan_thinning(
        kept.length if kept else 0, draw_count, chains.count, requested_ess
    )
    for _ in range(halvings):
        kept = kept and _halve_draws(kept)
    return SamplerState(chains, kept, state.thin << halvings, draw_count)


def _select_varying(values: np.ndarray) -> np.ndarray:
    """The indices of at most SUMMARY_VALUES values that differ between draws."""
    indices = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    return indices[:: max(-(-len(indices) // SUMMARY_VALUES), 1)]


def summarize_round(chains: Chains, draws: Draws, data: Data, budget: float) -> planning.RoundSummary:
    """Convergence at a few of the monitored inputs. `budget` is the gradient budget of all chains."""
    x, target_count = data.monitored_inputs, math.prod(chains.model.family.target_shape)
    mean, noise = predict_monitored_values(chains.build_fit(draws), x[:: -(-len(x) // SUMMARY_VALUES)])
    positions = np.arange(mean.shape[2]) * target_count / mean.shape[2] % 1  # within each target's block
    mean_indices = _select_varying(mean)
    mean, noise = mean[..., mean_indices], noise[..., _select_varying(noise)]
    rhat, usable_draws, mean_ess, noise_ess = np.inf, 0.0, 0.0, np.inf
    if mean.size:
        ess = np.minimum(compute_statistic(mean, "bulk"), compute_statistic(mean, "sd"))
        is_test = positions[mean_indices] < data.test_share
        usable_draws, mean_ess = (
            np.quantile(ess[is_test] if is_test.any() else ess, 0.1),
            np.quantile(ess, 0.1),
        )
        rhat = max(
            np.quantile(compute_statistic(a, "rhat"), 0.9, method="higher") for a in (mean, noise) if a.size
        )
    if noise.size:
        noise_ess = np.quantile(compute_statistic(noise, "bulk"), 0.1)
    return planning.RoundSummary(
        draw_count=draws.length,
        rhat=rhat,
        usable_draws=usable_draws,
        ess=min(mean_ess, noise_ess),
        divergence_rate=float(draws.stats["diverging"].mean()),
        acceptance_rate=float(draws.stats["acceptance_rate"].mean()),
        target_acceptance=chains.parameters.target_acceptance,
        budget_fraction=chains.gradient_count / budget,
        chain_count=chains.count,
        is_drifting=bool(list_drifting(draws.stats["lp"], noise)),
    )
