"""Two-sided paired t-tests between methods, and their correction for multiple comparisons."""

import math

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ppl_compare.scores.ranking import Gap, LossEstimate, Variance, estimate_gap

NO_VARIANCE = Variance()


def compute_p_value(gap: Gap) -> float:
    """The two-sided p-value for a true gap of 0. NaN if `gap` has no standard error."""
    excess = max(abs(gap.value) - gap.reference_error, 0)
    if gap.standard_error == 0:
        return float(excess == 0)
    return float(2 * stdtr(gap.degrees_of_freedom, -excess / gap.standard_error))


def adjust_p_values(p_values: pd.Series) -> pd.Series:
    """Holm's step-down adjustment. A NaN is not a test, and stays NaN."""
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def estimate_mean_difference(
    differences: np.ndarray, test_train_ratio: float = 0.0, shared_variance: Variance = NO_VARIANCE
) -> Gap:
    """The mean of paired `differences` (replicates,), with its standard error.

    Splits of one table share rows, so the variance of their mean is (1/n + `test_train_ratio`) times the
    sample variance (Nadeau and Bengio, 2003). `shared_variance` is that of an error common to all replicates.
    """
    if len(differences) > 1 and np.isfinite(differences).all():
        mean, inflation = differences.mean(), math.sqrt(1 + len(differences) * test_train_ratio)
        differences = mean + inflation * (differences - mean)
    gap = estimate_gap(
        LossEstimate(differences, shared_variance), LossEstimate(np.zeros(len(differences))), 2
    )
    # Satterthwaite's degrees of freedom are too many where a variance from few seeds is small by chance.
    return gap._replace(degrees_of_freedom=min(gap.degrees_of_freedom, shared_variance.degrees_of_freedom))
