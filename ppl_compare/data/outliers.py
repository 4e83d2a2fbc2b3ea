"""Find a cell so far from the rest of its column that it would dominate the scaling and every score."""

import re

import numpy as np
import pandas as pd

from ppl_compare.data.columns import refuse_cells, to_numbers

_MISSING_CODE = re.compile(r"-?9{2,}(\.9+|\.0)")
_MAX_COUNT_RATIO = 9  # below 10, so that a digit typed twice is an outlier


def find_missing_codes(values: np.ndarray) -> np.ndarray:
    """The values such as -999 or 9999 that lie apart from all the others."""
    distinct = np.unique(values)
    magnitudes = np.floor(np.abs(distinct))
    is_all_nines = np.log10(magnitudes + 1) % 1 < 1e-12
    candidates = distinct[is_all_nines]
    codes = np.array(
        [value for value in candidates[np.abs(candidates) >= 1] if _MISSING_CODE.fullmatch(str(value))]
    )
    others = np.setdiff1d(distinct, codes)
    if len(others) < 2 or all(f"{value:.15g}".endswith("9") for value in others):  # prices such as 4.99
        return codes[:0]
    low, high = others[0], others[-1]
    is_below = (codes < 0) & ((low >= 0) | (codes < low - (high - low)))
    return codes[is_below | (codes > high + 3 * (high - low)) & (codes > 3 * high)]


def find_isolated_values(values: np.ndarray) -> np.ndarray:
    """Up to 5% of the values, or one repeated nonzero value, if a wide gap separates them from the rest.

    The gap must be wider for heavy tails, and for few values, which say little about the tails.
    """
    median = np.median(values)
    deviations = np.abs(values - median)
    distances, counts = np.unique(deviations[deviations > 1e-6 * abs(median)], return_counts=True)
    inner = np.arange(len(distances) - 1)
    tail_ratio = distances[inner] / distances[inner // 2]
    min_ratio = np.maximum(np.clip(600 / (inner + 1), 10, 100), 2 * tail_ratio)
    is_rare = counts.sum() - np.cumsum(counts)[inner] <= max(1, 0.05 * len(values))
    if len(distances) > 10 and values[deviations.argmax()] != 0:
        is_rare[-1] = True
    is_minority = 2 * inner + 2 >= len(distances)
    is_gap = distances[inner + 1] > min_ratio * distances[inner]
    is_cut = is_rare & is_minority & is_gap
    gaps = np.flatnonzero(is_cut)
    limit = float(distances[int(gaps[0])]) if len(gaps) else np.inf
    is_isolated = deviations > limit
    return np.unique(values[is_isolated])


def _exclude_plausible_counts(outliers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The `outliers` that are not counts or codes of the same order of magnitude as the other `values`."""
    if (values < 0).any() or (values % 1).any():
        return outliers
    others = np.setdiff1d(values, outliers)
    return outliers[(outliers > _MAX_COUNT_RATIO * others[-1]) | (outliers < others[0] / _MAX_COUNT_RATIO)]


def check_outliers(
    cells: pd.Series, kind: str, is_code_only: bool, training_cells: pd.Series | None = None
) -> None:
    """Stop at the first outlier of a numeric or date column. `is_code_only` accepts all but missing codes."""
    values = to_numbers(cells, kind)
    pooled = values if training_cells is None else np.concatenate([values, to_numbers(training_cells, kind)])
    pooled = pooled[~np.isnan(pooled)]
    outliers = find_missing_codes(pooled) if kind == "number" else pooled[:0]
    if not len(outliers) and not is_code_only:
        outliers = find_isolated_values(pooled)
        outliers = _exclude_plausible_counts(outliers, pooled) if kind == "number" else outliers
    is_outlier = np.isin(values, outliers)
    if is_outlier.any():
        code = f"{values[is_outlier][0]:.15g}" if kind == "number" else "DATE"
        refuse_cells(
            cells,
            is_outlier,
            "far from the column's other values",
            f"Correct it, or give --missing={code} if it means no value, or --keep-outliers if it is real.",
        )
