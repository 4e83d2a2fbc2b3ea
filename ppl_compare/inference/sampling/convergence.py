"""Whether chains agree in what they predict. Their weights never do, because hidden units can swap."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ppl_compare.backend.threads import map_threads
from ppl_compare.inference.base import Fit, get_chunk_size, get_output_count
from ppl_compare.inference.sampling.stationarity import list_drifting
from ppl_compare.models.adapter import Data

STATUS_ORDER = ("certified", "rough", "pooled", "failed")
MIN_DRAWS = 20  # a chain, below which the diagnostics themselves mean little
CERTIFIED_ESS = 400
MAX_ENUMERATED_CHAINS = MIN_POOLED_CHAINS = 16
MAX_HALVES_ERRORS = 0.15, 0.5  # in `uncertainty_error` and in `mean_error`
MIN_WITHIN_SHARE = 0.05  # of the variance over all chains, that each pooled chain must cover by itself
MONITORED_VALUES = 2000  # per draw; beyond it, each row is monitored at a subset of the classes
STATISTIC_VALUES = 2**20  # draws times values in one call to ArviZ, whose temporary arrays are much larger


def select_monitored_values(values: np.ndarray, row_indices: np.ndarray, row_count: int) -> np.ndarray:
    """(draws, rows[, classes]) as (draws, values). With many classes, the rows take them in rotation."""
    count = max(MONITORED_VALUES // row_count, 1)
    if values.ndim == 3 and values.shape[2] > count:
        classes = (row_indices[:, None] * count + np.arange(count)) % values.shape[2]
        values = np.take_along_axis(values, classes[None], axis=2)
    return values.reshape(len(values), -1)


def predict_monitored_values(fit: Fit, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean function and the noise level at x, each (chain, draw, values)."""
    if not fit.model.family.is_categorical:
        family = fit.model.family
        mean, learned = family.get_monitored_values(fit.predict(x))
        means, noises = (
            [mean],
            [mean[:, :0], *(learned if fit.model.learns_noise or not family.is_continuous else ())],
        )
    else:
        size, means = get_chunk_size(fit.shape[0] * fit.shape[1] * get_output_count(fit.model)), []
        for start in range(0, len(x), size):
            logits = fit.predict(x[start : start + size]).loc
            logits = (logits - logits.mean(-1, keepdims=True))[..., int(logits.shape[-1] == 2) :]
            means.append(select_monitored_values(logits, start + np.arange(logits.shape[1]), len(x)))
        noises = [means[0][:, :0]]
    mean, noise = (np.hstack(arrays, dtype=float) for arrays in (means, noises))
    return mean.reshape(*fit.shape, -1), noise.reshape(*fit.shape, noise.shape[1])


def compute_statistic(values: np.ndarray, kind: str) -> np.ndarray:
    """ArviZ's "rhat", or its "bulk", "tail" or "sd" ESS, for each value. What is undefined counts as bad."""
    from arviz_stats.base import array_stats

    if not values.size or values.shape[1] < 4:
        return np.full(values.shape[2], np.inf if kind == "rhat" else 0.0)
    size, results = max(STATISTIC_VALUES // values[..., 0].size, 1), []
    for start in range(0, values.shape[2], size):
        chunk = np.ascontiguousarray(np.moveaxis(values[..., start : start + size], 2, 0))
        with np.errstate(all="ignore"):
            if kind == "rhat":
                results.append(np.nan_to_num(array_stats.rhat(chunk), nan=np.inf, posinf=np.inf))
            else:
                probabilities = (0.05, 0.95) if kind == "tail" else None
                results.append(np.nan_to_num(array_stats.ess(chunk, method=kind, prob=probabilities)))
    return np.concatenate(results)


def _list_halves(mean: np.ndarray) -> list[np.ndarray]:
    """Subsets of half the chains: all, or for many chains those most likely to differ from the rest."""
    count = len(mean)
    if count <= MAX_ENUMERATED_CHAINS:
        return [np.array(half) for half in combinations(range(count), count // 2)]
    # Sort the chains along each leading direction in which their means, or their log sds, differ.
    sds = mean.std(1) + 1e-300
    features = (mean.mean(1) / sds.mean(0), np.log(sds))
    directions = [
        np.linalg.svd(values - values.mean(0), full_matrices=False)[0][:, :8] for values in features
    ]
    orders = np.argsort(np.column_stack([*directions, features[1].mean(1)]), axis=0)
    return list(orders[: count // 2].T)


def _compare_halves(mean: np.ndarray, halves: list[np.ndarray]) -> tuple[float, float]:
    """The worst `uncertainty_error` and `mean_error` between one of `halves` and the other chains."""
    chains, worst = len(mean), np.zeros(2)
    first, square = mean.mean(1), ((mean - mean.mean((0, 1))) ** 2).mean(1)
    for half in halves:
        a = np.isin(np.arange(chains), half)
        sd = [
            np.sqrt(np.maximum(square[s].mean(0) - (first[s].mean(0) - first.mean(0)) ** 2, 0))
            for s in (a, ~a)
        ]
        with np.errstate(all="ignore"):
            gap = first[a].mean(0) - first[~a].mean(0)
            errors = np.abs(np.log(sd[0] / sd[1])).mean(), max(np.sqrt(np.mean((gap / s) ** 2)) for s in sd)
        worst = np.maximum(worst, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    return float(worst[0]), float(worst[1])


def _can_pool(mean: np.ndarray, divergences: float) -> bool:
    """Whether many chains all move, and two independent halves of them agree."""
    if len(mean) < MIN_POOLED_CHAINS or divergences >= 0.01:
        return False
    # Chains that have not left their starts are stationary too, and their halves can agree on the prior.
    within_share = np.median(mean.var(1) / mean.var((0, 1)), axis=1)
    errors = _compare_halves(mean, [np.arange(len(mean) // 2)])
    return bool(within_share.min() >= MIN_WITHIN_SHARE and np.less_equal(errors, MAX_HALVES_ERRORS).all())


@dataclass(frozen=True)
class ConvergenceReport:
    status: str  # certified, rough, pooled or failed
    rhat_95: float
    rhat_max: float
    ess_5: float  # 95% of the values have at least this bulk, tail and sd ESS
    usable_draws: float  # the 10th percentile, over the test rows, of the smaller of bulk and sd ESS
    divergences: float
    reasons: tuple[str, ...]  # why it is not certified

    def details(self) -> dict[str, Any]:
        return {**vars(self), "reasons": list(self.reasons)}


def check_convergence(
    mean: np.ndarray,
    noise: np.ndarray,
    divergences: float,
    log_density: np.ndarray | None = None,
    test_share: float = 1.0,
) -> ConvergenceReport:
    """The status of chains. The mean and the noise must each pass, so many rows cannot outvote one sd."""
    # A value that the model fixes, such as a linear model's output at 0, has nothing to converge to.
    groups = [values[..., np.ptp(values, axis=(0, 1)) != 0] for values in (mean, noise)]
    test_count = np.count_nonzero(np.ptp(mean[..., : round(test_share * mean.shape[2])], axis=(0, 1)))
    mean = groups[0] if groups[0].size else mean
    groups = [mean, groups[1]] if groups[1].size else [mean]
    found = [
        np.array(map_threads(partial(compute_statistic, values), ("rhat", "bulk", "sd", "tail")))
        for values in groups
    ]
    rhat, ess = [table[0] for table in found], [table[1:] for table in found]
    rhat_95 = float(max(np.quantile(r, 0.95, method="higher") for r in rhat))
    rhat_max = float(max(r.max() for r in rhat))
    ess_5 = float(min(np.quantile(e.min(0), 0.05, method="lower") for e in ess))
    checks = {
        f"R-hat reaches {rhat_95:.4g} within 95% of the values, above 1.01": rhat_95 <= 1.01,
        f"the largest R-hat is {rhat_max:.4g}, above 1.05": rhat_max <= 1.05,
        f"ESS falls to {ess_5:.0f} within 95% of the values, below 400": ess_5 >= CERTIFIED_ESS,
        f"{divergences:.1%} of the iterations diverged, not under 1%": divergences < 0.01,
        f"each chain has only {mean.shape[1]} draws": mean.shape[1] >= MIN_DRAWS,
    }
    drifting = list_drifting(log_density, noise)
    checks |= {f"the {name} is still drifting": False for name in drifting}
    status = "certified"
    if not all(checks.values()):
        errors = _compare_halves(mean, _list_halves(mean))
        for name, error, limit in zip(
            ("uncertainty_error", "mean_error"), errors, MAX_HALVES_ERRORS, strict=True
        ):
            checks[f"halves of the chains differ by {error:.2f} in {name}, above {limit}"] = error <= limit
        if drifting or mean.shape[1] < MIN_DRAWS:
            status = "failed"
        elif rhat_95 <= 1.2 and np.less_equal(errors, MAX_HALVES_ERRORS).all():
            status = "rough"
        else:
            status = "pooled" if _can_pool(mean, divergences) else "failed"
    usable = float(np.quantile(ess[0][:2, : test_count or None].min(0), 0.1))
    reasons = tuple(reason for reason, passed in checks.items() if not passed)
    return ConvergenceReport(status, rhat_95, rhat_max, ess_5, usable, divergences, reasons)


def _merge_reports(reports: list[ConvergenceReport]) -> ConvergenceReport:
    """The worst of each diagnostic over the targets' reports."""
    return ConvergenceReport(
        max((report.status for report in reports), key=STATUS_ORDER.index),
        max(report.rhat_95 for report in reports),
        max(report.rhat_max for report in reports),
        min(report.ess_5 for report in reports),
        min(report.usable_draws for report in reports),
        reports[0].divergences,
        tuple(
            f"for target {number}, {reason}"
            for number, report in enumerate(reports, 1)
            for reason in report.reasons
        ),
    )


def check_fit(fit: Fit, data: Data) -> ConvergenceReport:
    """The status of a sampler's fit, from its predictions at the monitored inputs. Each target must pass."""
    target_count = math.prod(fit.model.family.target_shape)
    means, noises = (
        np.split(values, target_count, axis=2)
        for values in predict_monitored_values(fit, data.monitored_inputs)
    )
    reports = [
        check_convergence(
            mean, noise, fit.details.get("divergences", 0.0), fit.stats.get("lp"), data.test_share
        )
        for mean, noise in zip(means, noises, strict=True)
    ]
    return _merge_reports(reports) if target_count > 1 else reports[0]
