"""Runs and studies built from constructed draws and tables, so that no test here waits for a fit."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.models.families import FAMILIES, Observation
from ppl_compare.scores import held_out
from ppl_compare.scores.mixture import Mixture
from ppl_compare.studies import baselines, evaluation, trees
from ppl_compare.studies.store import Run
from ppl_compare.studies.tables import Study

CHAINS = {"rhat_95": 1.004, "rhat_max": 1.006, "ess_5": 900.0, "divergences": 0.0, "bfmi": 0.1, "reasons": []}


def _create_mixture(x, draws, classes, size=1.0, risk=1.0, shift=0.0, leak=False, slope=0.15, flat=False):
    """Uncertainty grows with the distance from 0 unless `flat`, and risk with the input.

    `leak` makes uncertainty proportional to risk.
    """
    u = x[:, 0]
    noise = 0.5 + slope * u
    spread = size * (0.4 * noise if leak else 0.1 + 0.05 * (1 + 0 * u if flat else u**2))
    f = u + shift + spread * np.random.default_rng(draws).normal(size=(draws, len(u)))
    if classes:
        return Mixture(FAMILIES["classes"], Observation(np.stack([0 * f, f], -1)))
    return Mixture(FAMILIES["normal"], Observation(f, np.tile(risk * noise, (draws, 1))))


def _create_run(
    methods,
    status="certified",
    *,
    rows=60,
    inputs=1,
    classes=None,
    name="x",
    noise=1.0,
    slope=0.15,
    folder=None,
):
    """`methods` maps labels to options of `_create_mixture`, `draws` and the fit's `info`.

    `far_size` adds extrapolation rows, and is the `size` there.
    """
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows + 30, inputs))
    y = x[:, 0] + noise * rng.normal(0, 0.5 + 0.15 * x[:, 0])
    y = (rng.logistic(noise * x[:, 0]) > 0).astype(int) if classes else y
    train, test = (Rows(x[part], y[part], np.arange(len(y))[part]) for part in (slice(30), slice(30, None)))
    dataset = Dataset(
        name, train, test, Encoder.numeric([name + "'" * i for i in range(inputs)], name, classes)
    )
    if status:
        reasons = [] if status == "certified" else ["the largest R-hat is 1.300, above 1.05"]
        details = CHAINS | {"status": status, "reasons": reasons}
        reference = {"draws": 400, "info": {"chains": True, "details": details}}
        reference |= {"far_size": 1.0} if any("far_size" in options for options in methods.values()) else {}
        methods = {"reference": reference} | methods
    record = {
        "methods": {label: {"settings": {"seconds": 300.0}} for label in methods},
        "data": {"hash": dataset.digest, "notes": [f"Left out the column {name}."]},
        "model": {"family": "classes" if classes else "normal"},
        "settings": {"command": f"python -m ppl_compare run --target {name}"},
        "seed": 0,
    }
    run = Run(record, dataset, {}, pd.DataFrame())
    for label, options in methods.items():
        options = options | {"slope": slope}
        draws, info = options.pop("draws", 200), options.pop("info", {})
        far_size = options.pop("far_size", None)
        info = {
            "label": label,
            "kind": "Fit",
            "seconds": 1.0,
            "chains": False,
            "details": {},
            "notes": [],
        } | info
        chains = 4 if info["chains"] else 1
        groups = evaluation.build_test_groups(
            dataset, _create_mixture(test.x, draws, classes, **options).at, (chains, draws // chains)
        )
        if far_size:
            far_x = np.linspace(2, 3, 20)[:, None]
            parts = _create_mixture(far_x, draws, classes, far_size).parts
            group = trees.build_posterior_group(parts, (chains, draws // chains), np.arange(20))
            groups["extrapolation"] = group.assign(x=(("row", "input"), far_x))
        if info["chains"]:
            groups["sample_stats"] = xr.Dataset({"energy": (trees.DRAW, rng.normal(size=(4, draws // 4)))})
        elif info["kind"] != "draws":
            groups["training"] = xr.Dataset({"loss": (("member", "step"), [[3.0, 2.0]])}, {"step": [1, 2]})
        if info["kind"] != "draws" and (grid := evaluation.create_figure_grid(dataset)) is not None:
            table = pd.DataFrame(
                held_out.predictions(_create_mixture(grid, min(draws, 8), classes, **options), classes)
            )
            groups["grid"] = trees.build_table_group(
                table.assign(**{f"x{i}": c for i, c in enumerate(grid.T)})
            )
        run.add(label, trees.build_tree(groups, info))
    with patch.object(baselines, "TREE_COUNT", 5):
        run.finish()
    run.folder = folder
    return run


def _create_probe(values, failures=(), folder=None):
    """`values` maps labels to (value, passed) on the gap probe, where the reference measures log 4."""
    rows = [
        {"probe": "gap", "method": label, "statistic": "log_rise_between", "value": value, "passed": passed}
        for label, (value, passed) in values.items()
    ]
    curves = [
        ("gap", label, "uncertainty", x, 1 + x**2) for label in ("reference", *values) for x in (-1, 0, 1)
    ]
    tables = {
        "probes": pd.DataFrame(rows).assign(expected=np.log(4), se=0.1, tolerance=0.4, closed_form=np.nan),
        "curves": pd.DataFrame(curves, columns=["probe", "method", "quantity", "x", "y"]),
    }
    methods = list(dict.fromkeys([*values, *(item["method"] for item in failures)]))
    record = {
        "probes": ["gap"],
        "methods": methods,
        "reference": "reference",
        "seed": 0,
        "failures": failures,
    }
    return Study("probe", record, tables, folder)


def _create_bandit(finals, task="linear", failures=None, folder=None, **columns):
    """`finals` maps labels to each seed's regret after ten steps of steady loss."""
    regret = [
        (label, seed, step, total * step / 10)
        for label, totals in finals.items()
        for seed, total in enumerate(totals)
        for step in range(1, 11)
    ]
    means = np.array([np.mean(totals) for totals in finals.values()])
    summary = {"method": list(finals), "seconds": 1.0, "growth": 1.0, "locked": 0.0, "uncertainty_error": 0.5}
    for name, values in (("regret", means), ("late_rate", means / 10)):
        summary |= {name: values, f"{name}_low": 0.9 * values, f"{name}_high": 1.1 * values}
    tables = {
        "regret": pd.DataFrame(regret, columns=["method", "seed", "step", "regret"]),
        "summary": pd.DataFrame(summary | {"arm_0": 0.75, "arm_1": 0.25} | columns),
    }
    record = {"task": task, "summary": "two arms", "options": {"steps": 10}, "model": {}, "seed": 0}
    return Study("bandit", record | {"failures": failures or {}}, tables, folder)


def _create_sweep(rows, folder=None):
    defaults = {"data": "table", "seed": 0, "split_kind": "random", "model": "model", "status": "done"}
    scores = pd.DataFrame([defaults | row for row in rows])
    return Study("sweep", {"name": "study", "study": 'data = ["table"]'}, {"scores": scores}, folder)


@pytest.fixture(scope="session")
def make_run():
    return _create_run


@pytest.fixture(scope="session")
def make_probe():
    return _create_probe


@pytest.fixture(scope="session")
def make_bandit():
    return _create_bandit


@pytest.fixture(scope="session")
def make_sweep():
    return _create_sweep


@pytest.fixture(scope="session")
def said():
    """What the terminal prints for a result, on one line."""
    from ppl_compare import reports

    return lambda result: " ".join(reports.render_text(result).split())
