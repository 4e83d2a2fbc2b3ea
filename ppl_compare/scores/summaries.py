"""Function draws, reduced to the statistics that fidelity scores compare."""

from typing import NamedTuple

import numpy as np

from ppl_compare.scores.parts import Parts

JOINT_ROWS = 100
LEVELS = (np.arange(500) + 0.5) / 500
QUANTILE_SERIES = 2000  # rows times classes for which a Summary keeps quantiles and correlations


class RowSummary(NamedTuple):
    """For classes, `uncertainty` and `risk` are square roots of nats."""

    mean: np.ndarray  # (rows, outputs)
    uncertainty: np.ndarray  # (rows,)
    risk: np.ndarray  # (rows,)
    sd: np.ndarray  # (rows,): of the function draws, over all outputs

    @classmethod
    def create(
        cls, mean: np.ndarray, uncertainty: np.ndarray, risk: np.ndarray, sd: np.ndarray
    ) -> RowSummary:
        if mean.ndim == 1:
            return cls(mean[:, None], uncertainty, risk, sd)
        return cls(mean, np.sqrt(uncertainty), np.sqrt(risk), sd)

    def select_rows(self, rows: np.ndarray) -> RowSummary:
        return RowSummary(*(values[rows] for values in self))


def compute_function_sd(parts: Parts) -> np.ndarray:
    return parts.sd if parts.sd.ndim == 1 else np.linalg.norm(parts.sd, axis=-1)


def summarize_rows(parts: Parts) -> RowSummary:
    return RowSummary.create(parts.mean, parts.uncertainty, parts.risk, compute_function_sd(parts))


class Summary:
    """`draws` indexes a resample. With `is_rowwise_only`, there are no `quantiles` or `correlations`."""

    def __init__(self, parts: Parts, draws: np.ndarray | None = None, is_rowwise_only: bool = False) -> None:
        self.is_rowwise_only, draw_count = is_rowwise_only, len(parts.f if draws is None else draws)
        quantile_row_count = min(parts.f.shape[1], max(QUANTILE_SERIES // parts.f[0, 0].size, 2))
        joint_stride = -(-quantile_row_count // JOINT_ROWS)
        rowwise, quantiles, joint_rows = [], [], []
        for rows in parts.iterate_row_slices(draw_count):
            chunk = parts.select(slice(None) if draws is None else draws, rows)
            rowwise.append(summarize_rows(chunk))
            if not is_rowwise_only and (count := quantile_row_count - rows.start) > 0:
                centered = (chunk.f[:, :count] - chunk.mean[:count]).astype("f")
                centered = np.moveaxis(centered.reshape(*centered.shape[:2], -1), 0, -1).copy()
                joint_rows.append(centered[-rows.start % joint_stride :: joint_stride].copy())
                centered.sort()
                quantiles.append(centered[..., (LEVELS * draw_count).astype(int)])
        self.rowwise = RowSummary(*map(np.concatenate, zip(*rowwise, strict=True)))
        if is_rowwise_only:
            return
        self.quantiles = np.concatenate(quantiles)  # (rows, outputs, levels), about the mean
        joint = np.concatenate(joint_rows)
        joint = joint.reshape(len(joint), -1)
        with np.errstate(all="ignore"):
            joint /= np.sqrt(np.einsum("ad,ad->a", joint, joint))[:, None]
        self.correlations = np.einsum("ad,bd->ab", joint, joint)[np.triu_indices(len(joint), 1)]
