"""Rank methods by paired losses, with simultaneous tests of difference and tests of equivalence.

| Verdict | Meaning |
| best | The lowest loss, and the runner-up is shown to be equivalent or worse |
| leads | The lowest loss, and the runner-up is unresolved |
| tie | Shown to be within the margin of the lowest loss, as is every method with a lower loss |
| unresolved | Shown to be neither equivalent nor worse |
| behind | Shown to be worse by more than the reference's error, and the estimated gap exceeds the margin |
| unranked | No interval, missing units, or too noisy to test with a higher loss than one that is behind |
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

ALPHA = 0.05
# Tests of difference run at half of ALPHA, because their t approximation is liberal for few draws.
DIFFERENCE_ALPHA = ALPHA / 2


class Variance(NamedTuple):
    value: float = 0.0
    degrees_of_freedom: float = math.inf


@dataclass(frozen=True)
class LossEstimate:
    """One method's loss, with the errors that resampling the paired units does not reveal."""

    losses: np.ndarray  # one per paired unit (test row, split or seed); NaN where missing
    monte_carlo_variance: Variance = Variance()  # of the mean loss, from the method's own draws
    bias: float = 0.0  # of the mean loss, from the finite number of draws
    floor: float = 0.0  # for an absolute error: the mean loss of an exact sampler with the same ESS
    reference_replicates: np.ndarray | None = None  # the mean loss against each resampled reference
    configuration: str | None = None  # equal for copies of one method with the same options
    reference_error: float = 0.0  # the reference's `monte_carlo_error`, a bound that includes its bias

    @property
    def unit_count(self) -> int:
        return int((~np.isnan(self.losses)).sum())

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.losses))


class Gap(NamedTuple):
    """A method's mean loss minus the leader's."""

    value: float
    standard_error: float = math.nan
    degrees_of_freedom: float = 1.0
    reference_error: float = 0.0

    def compute_sampling_error(self, tail_probability: float) -> float:
        return float(-stdtrit(self.degrees_of_freedom, tail_probability) * self.standard_error)

    def compute_half_width(self, tail_probability: float) -> float:
        """Resampling cannot reveal the reference's bias, and more rows do not shrink it, so the two add."""
        return self.compute_sampling_error(tail_probability) + self.reference_error


def estimate_gap(method: LossEstimate, leader: LossEstimate, reference_block_count: int) -> Gap:
    reference_error = max(method.reference_error, leader.reference_error)
    differences = method.losses - leader.losses
    differences = differences[~np.isnan(differences)]
    count = len(differences)
    if count < 2 or not np.isfinite(differences).all():
        return Gap(float(differences.mean()) if count else math.nan)
    variances = [
        Variance(differences.var(ddof=1) / count, count - 1),
        method.monte_carlo_variance,
        leader.monte_carlo_variance,
    ]
    if method.reference_replicates is not None and leader.reference_replicates is not None:
        replicates = method.reference_replicates - leader.reference_replicates
        correction = reference_block_count / (reference_block_count - 1)
        variances.append(Variance(replicates.var(ddof=1) * correction, reference_block_count - 1))
    total = sum(variance.value for variance in variances)
    if not 0 < total < math.inf:
        return Gap(float(differences.mean()), 0.0 if total == 0 else math.inf, 1.0, reference_error)
    # Welch-Satterthwaite approximation.
    reciprocal = sum((value / total) ** 2 / degrees for value, degrees in variances)
    degrees_of_freedom = 1 / reciprocal if reciprocal else math.inf
    return Gap(float(differences.mean()), math.sqrt(total), degrees_of_freedom, reference_error)


def _is_equivalent(method: LossEstimate, leader: LossEstimate, gap: Gap, margin: float) -> bool:
    """Whether the one-sided upper bound of the gap is within `margin`."""
    # The larger of the two errors, not their sum: the reference's mostly cancels between similar methods.
    upper_bound = gap.value + np.maximum(gap.compute_sampling_error(ALPHA), gap.reference_error)
    if method.floor > leader.floor:
        # Monte Carlo noise adds to an absolute error in quadrature. At most `margin` of it is removed,
        # so that a method cannot tie by having few draws.
        noise_variance = min(method.floor**2 - leader.floor**2, margin**2)
        upper_bound = np.sqrt(np.maximum((leader.mean + upper_bound) ** 2 - noise_variance, 0)) - leader.mean
    return bool(upper_bound <= margin)


def _get_tail_probability(method_count: int) -> float:
    """Bonferroni over all ordered pairs, because the leader is selected from the same data."""
    return DIFFERENCE_ALPHA / max(method_count * (method_count - 1), 2)


def rank_methods(
    estimates: Mapping[str, LossEstimate], margin: float, reference_block_count: int = 2
) -> pd.DataFrame:
    """Each method's `gap`, `gap_se`, `gap_half_width` and `verdict`: the leader first, then by mean loss.

    Only a method with as many units as any other can lead: one that skipped hard units would look better.
    """
    labels = [label for label, estimate in estimates.items() if estimate.unit_count]
    labels.sort(key=lambda label: estimates[label].mean)
    finite_labels = [label for label in labels if math.isfinite(estimates[label].mean)]
    rows = {label: (math.inf, math.nan, math.nan, "behind") for label in labels if label not in finite_labels}
    if finite_labels:
        finite = {label: estimates[label] for label in finite_labels}
        rows = _rank_finite(finite, margin, reference_block_count) | rows
    columns = {"gap": float, "gap_se": float, "gap_half_width": float, "verdict": str}
    return pd.DataFrame(list(rows.values()), list(rows), list(columns)).astype(columns)


def _rank_finite(
    estimates: Mapping[str, LossEstimate], margin: float, reference_block_count: int
) -> dict[str, tuple[float, float, float, str]]:
    """`estimates` is sorted by mean loss."""
    leader_label = max(estimates, key=lambda label: estimates[label].unit_count)
    leader = estimates[leader_label]
    gaps = {
        label: estimate_gap(estimate, leader, reference_block_count)
        for label, estimate in estimates.items()
        if label != leader_label
    }

    behind: set[str] = set()

    def is_behind(label: str, tail_probability: float) -> bool:
        method, gap = estimates[label], gaps[label]
        # Copies differ only by chance, including that of training, which `gap` omits: the best one decides.
        best_copy = next(name for name in estimates if estimates[name].configuration == method.configuration)
        if method.configuration and best_copy != label and best_copy not in behind:
            return False
        excess = gap.value - max(method.floor - leader.floor, method.bias - leader.bias, 0)
        return excess > margin and excess > gap.compute_half_width(tail_probability)

    # Step-down procedure: each rejection shrinks the family of methods that may equal the leader.
    while True:
        tail_probability = _get_tail_probability(len(estimates) - len(behind))
        rejected = {label for label in gaps if label not in behind and is_behind(label, tail_probability)}
        if not rejected:
            break
        behind |= rejected

    # Equivalence is tested in order of loss and stops at the first failure, so marks are monotone in loss.
    verdicts, current = {}, "tie"
    for label, gap in gaps.items():
        if label in behind:
            verdicts[label], current = "behind", "unranked"
        elif estimates[label].unit_count < max(leader.unit_count, 2):
            verdicts[label] = "unranked"
        else:
            if current == "tie" and not _is_equivalent(estimates[label], leader, gap, margin):
                current = "unresolved"
            verdicts[label] = current
    runner_up = next((verdict for verdict in verdicts.values() if verdict != "unranked"), None)
    leader_verdict = "unranked" if leader.unit_count < 2 else "leads" if runner_up == "unresolved" else "best"
    return {leader_label: (0.0, math.nan, math.nan, leader_verdict)} | {
        label: (gap.value, gap.standard_error, gap.compute_half_width(tail_probability), verdicts[label])
        for label, gap in gaps.items()
    }


def get_best_labels(ranking: pd.DataFrame) -> list[str]:
    """The method with the lowest finite loss, and those shown to be equivalent to it."""
    if ranking.empty or ranking["gap"].iloc[0] != 0:
        return []
    return [ranking.index[0], *ranking.index[ranking["verdict"] == "tie"]]
