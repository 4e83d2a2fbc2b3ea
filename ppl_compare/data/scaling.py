"""Standardisation, in double precision and from the training rows alone."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from ppl_compare.data.dataset import Rows


def is_constant(values: np.ndarray) -> bool:
    """Whether the values differ by no more than floating-point rounding."""
    spread, magnitude = np.ptp(values), np.abs(values).max()
    if spread == 0:
        return True
    if magnitude < 1e-12:  # a difference that should be 0 is a multiple of its operands' precision
        multiples = values * 2.0**64
        return bool(np.allclose(multiples, multiples.round(), rtol=1e-14, atol=0))  # files keep 15 digits
    if spread > 5e-7 * magnitude or (magnitude < 2**53 and not (values % 1).any()):
        return False
    return bool(spread <= 1e-11 * magnitude) or (
        magnitude < 2**24
        and all(
            value in (float(np.float32(value)), float(str(np.float32(value)))) for value in values.tolist()
        )
    )


@dataclass(frozen=True)
class Scaling:
    x_mean: list[float]
    x_sd: list[float]
    y_mean: float | list[float]  # lists for several targets
    y_sd: float | list[float]

    @classmethod
    def fit(cls, train: Rows, inputs: bool, target: bool) -> Scaling:
        """The scaling of the training rows; a part that is switched off is left as it is."""
        width = train.x.shape[1]
        varies = [inputs and not is_constant(column) for column in train.x.T]
        y_columns, y_shape = train.y.reshape(len(train.y), -1).T, train.y.shape[1:]
        y_mean = [float(y.mean()) if target else 0.0 for y in y_columns]
        y_sd = [float(y.std()) if target and not is_constant(y) else 1.0 for y in y_columns]
        return cls(
            x_mean=(train.x.mean(0) if inputs else np.zeros(width)).tolist(),
            x_sd=np.where(varies, train.x.std(0), 1.0).tolist(),
            y_mean=y_mean if y_shape else y_mean[0],
            y_sd=y_sd if y_shape else y_sd[0],
        )

    def select_target(self, index: int) -> Scaling:
        y_mean, y_sd = np.array([self.y_mean, self.y_sd])[:, index].tolist()
        return replace(self, y_mean=y_mean, y_sd=y_sd)

    def inputs(self, x: np.ndarray) -> np.ndarray:
        return (x - np.array(self.x_mean)) / np.array(self.x_sd)

    def target(self, y: np.ndarray) -> np.ndarray:
        return (y - self.y_mean) / self.y_sd

    def to_json(self) -> dict[str, list[float] | float]:
        return asdict(self)
