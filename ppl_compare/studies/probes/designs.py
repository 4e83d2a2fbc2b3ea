"""The scenarios and statistics of each probe. All values are in the target's units."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppl_compare.inference.base import Fit, Method
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.inspection import adapt
from ppl_compare.models.network import Network

GRID = np.linspace(-4, 4, 81)
SEEDS, PRIOR_DRAWS = 3, 16
LEVELS = np.array([0.3, 0.5, 0.7, 0.9])


@dataclass(frozen=True)
class Scenario:
    """One data set and model. Equal scenarios share their fits, whose stored keys hash the field names."""

    seed: int
    rows: int = 64
    noise: float = 0.3
    signal: float = 1.0
    width: int = 20
    layout: str = "even"  # even, gap, swap or prior

    def build(self) -> tuple[Model, Data, np.ndarray]:
        """The model, the training rows, and the true function on GRID."""
        rng, is_swap = np.random.default_rng([self.seed, self.rows]), self.layout == "swap"
        model = adapt(Network((self.width,), "tanh", "input" if is_swap else "constant", 1.5), 1)
        x, sd = rng.uniform(-2, 2, self.rows), np.full(self.rows, self.noise)
        if self.layout == "gap":
            x = x / 2 + 1.5 * np.sign(x)
        if is_swap:  # noise squared over rows: 0.00066 on the left, 0.005 on the right
            x = np.where(np.arange(self.rows) < 8, np.abs(x), -np.abs(x))
            sd = np.where(x < 0, 0.5, 0.2)
        inputs = np.concatenate([x, GRID])[:, None]
        f = self.signal * np.sin(1.2 * inputs[:, 0])
        if self.layout == "prior":
            observation = Fit.of(model, model.prior_draws(rng, 1, inputs[:16])).predict(inputs)
            f, sd = observation.loc[0], observation.scale[0]
        data = Data.of(inputs[: self.rows], rng.normal(f[: self.rows], sd), GRID[::2, None])
        return model, data, f[self.rows :]


class GridSummary(NamedTuple):
    """One fit, on GRID."""

    uncertainty: np.ndarray
    risk: np.ndarray
    rank: np.ndarray  # of the true function among the draws, from 0 to 1

    def get_median(self, part: str, low: float = -2, high: float = 2) -> float:
        return float(np.median(getattr(self, part)[(low <= GRID) & (high >= GRID)]))


class Statistic(NamedTuple):
    name: str
    value: float
    tolerance: float  # the difference from the reference that is too small to matter
    closed_form: float = np.nan  # for a linear model with a flat prior
    expected: float | None = None  # where the reference has no such setting to vary


class Curve(NamedTuple):
    """A curve in the probe's figure."""

    quantity: str
    x: Collection[float]
    y: Collection[float]


# summarize(scenario, **changes to the method's options) fits the method, and summarizes it on GRID
type Summarize = Callable[..., GridSummary]
type Measurements = Iterator[Statistic | Curve]


def _compute_log_ratio(numerator: float, denominator: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.log(np.float64(numerator) / denominator))


def _measure_slopes(
    summarize: Summarize, seed: int, name: str, values: tuple, **parts: tuple[float, float]
) -> Measurements:
    summaries = [summarize(replace(Scenario(seed), **{name: value})) for value in values]
    for part, (tolerance, closed_form) in parts.items():
        levels = np.array([summary.get_median(part) for summary in summaries])
        slope = np.polyfit(np.log(values), np.log(levels), 1)[0] if (levels > 0).all() else np.nan
        yield Statistic(f"{part}_slope", slope, tolerance, closed_form)
        yield Curve(part, values, levels)


def measure_concentration(summarize: Summarize, seed: int, method: Method) -> Measurements:
    return _measure_slopes(summarize, seed, "rows", (64, 384, 2048), uncertainty=(0.12, -0.5), risk=(0.05, 0))


def measure_noise(summarize: Summarize, seed: int, method: Method) -> Measurements:
    return _measure_slopes(summarize, seed, "noise", (0.3, 0.9), uncertainty=(0.3, 1), risk=(0.15, 1))


def measure_signal(summarize: Summarize, seed: int, method: Method) -> Measurements:
    return _measure_slopes(summarize, seed, "signal", (1.0, 4.0), uncertainty=(0.25, 0))


def measure_option_sensitivity(summarize: Summarize, seed: int, method: Method) -> Measurements:
    """The log ratio of the uncertainty at two values of each option."""
    base = Scenario(seed)
    settings: dict[str, tuple] = {"width": (20, 100)}
    if hasattr(method, "rate"):
        settings["rate"] = (0.05, 0.5)
    if getattr(method, "members", 1) > 1:
        settings["members"] = (10, 80)
    if getattr(method, "smoothing", "none") != "none":
        settings["smoothing"] = (base.noise**2 / 4, base.noise**2 * 4)
    for name, values in settings.items():
        summaries = [
            summarize(replace(base, width=v)) if name == "width" else summarize(base, **{name: v})
            for v in values
        ]
        levels = [summary.get_median("uncertainty") for summary in summaries]
        expected = None if name == "width" else 0.0
        yield Statistic(f"{name}_effect", _compute_log_ratio(*levels[::-1]), 0.25, 0, expected)
        yield Curve(f"{name} {values[0]:g} to {values[1]:g}", (0, 1), levels)


def measure_gap(summarize: Summarize, seed: int, method: Method) -> Measurements:
    summary = summarize(Scenario(seed, layout="gap"))
    near = np.mean(
        [summary.get_median("uncertainty", -2.3, -1.7), summary.get_median("uncertainty", 1.7, 2.3)]
    )
    beyond = np.mean([summary.get_median("uncertainty", -4, -3.5), summary.get_median("uncertainty", 3.5, 4)])
    yield Statistic(
        "log_rise_between", _compute_log_ratio(summary.get_median("uncertainty", -0.4, 0.4), near), 0.4
    )
    yield Statistic("log_rise_beyond", _compute_log_ratio(beyond, near), 0.4)
    yield Curve("uncertainty", GRID, summary.uncertainty)


def measure_swap(summarize: Summarize, seed: int, method: Method) -> Measurements:
    summary = summarize(Scenario(seed, rows=384, layout="swap"))
    dense, sparse = (
        {part: summary.get_median(part, *span) for part in GridSummary._fields[:2]}
        for span in ((-1.8, -0.4), (0.4, 1.8))
    )
    log_ratio = _compute_log_ratio(sparse["uncertainty"], dense["uncertainty"])
    yield Statistic("log_uncertainty_sparse_over_dense", log_ratio, 0.45)
    yield Statistic(
        "log_risk_dense_over_sparse", _compute_log_ratio(dense["risk"], sparse["risk"]), 0.3, np.log(2.5)
    )
    yield from (Curve(part, GRID[20:61], getattr(summary, part)[20:61]) for part in dense)


def measure_calibration(summarize: Summarize, seed: int, method: Method) -> Measurements:
    coverage = (np.abs(summarize(Scenario(seed, layout="prior")).rank - 0.5) <= LEVELS[:, None] / 2).mean(1)
    yield Statistic("coverage_90", coverage[-1], 0.05, 0.9)
    yield Curve("coverage", LEVELS, coverage)


DESIGNS = {
    "concentration": measure_concentration,
    "noise": measure_noise,
    "signal": measure_signal,
    "knobs": measure_option_sensitivity,
    "gap": measure_gap,
    "swap": measure_swap,
    "calibration": measure_calibration,
}
