"""A table, encoded and split, as the studies receive it."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # `list` must not import pandas
    from ppl_compare.data.encoder import Encoder


@dataclass(frozen=True)
class Rows:
    """Encoded rows in double precision, not yet standardised."""

    x: np.ndarray  # (rows, inputs)
    y: np.ndarray  # (rows,): the target, or the index of the class in `Encoder.classes`; or (rows, targets)
    index: np.ndarray  # (rows,): each row's index among the source's data rows, from 0


@dataclass(frozen=True)
class Dataset:
    """Training and test rows, with the encoding that the training rows gave."""

    name: str
    train: Rows
    test: Rows
    encoder: Encoder
    notes: tuple[str, ...] = ()  # what was read and what was done to it, as sentences
    task: str | None = None  # the built-in task, whose truth is known

    def select_target(self, index: int) -> Dataset:
        """The same rows with one of several targets."""
        train, test = (replace(rows, y=rows.y[:, index].copy()) for rows in (self.train, self.test))
        return replace(self, train=train, test=test, encoder=self.encoder.select_target(index))

    @property
    def digest(self) -> str:
        """A hash of the numbers in both parts."""
        digest = hashlib.sha256()
        for array in (self.train.x, self.train.y, self.test.x, self.test.y):
            digest.update(repr(array.shape).encode() + np.ascontiguousarray(array, np.float64).tobytes())
        return digest.hexdigest()
