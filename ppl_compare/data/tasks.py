"""Built-in tasks, whose true function and noise are known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ppl_compare.data.dataset import Dataset, Rows

if TYPE_CHECKING:
    from ppl_compare.data.encoder import Encoder

TEST_ROWS = 120
_NETWORK = {"hidden": (50,), "activation": "tanh", "prior_scale": 1.0}
_GAUSSIAN_NETWORK = _NETWORK | {"likelihood": "normal", "noise": "constant"}


def _create_encoder(inputs: list[str], target: str, classes: str | None = None) -> Encoder:
    from ppl_compare.data.encoder import Encoder  # listing the tasks should not wait for pandas

    return Encoder.numeric(inputs, target, classes)


@dataclass(frozen=True)
class Curve:
    """A function of one input. Test inputs are evenly spaced over `span`."""

    summary: str
    regions: tuple[tuple[float, float, int], ...]  # training inputs: uniform from, to, how many
    span: tuple[float, float]
    mean: Callable[[np.ndarray], np.ndarray]
    sd: Callable[[np.ndarray], np.ndarray]
    model: Mapping[str, object] = field(default_factory=_GAUSSIAN_NETWORK.copy)  # in full: tasks get no trial

    def draw_rows(self, x: np.ndarray, rng: np.random.Generator) -> Rows:
        return Rows(x[:, None], rng.normal(self.mean(x), self.sd(x)), np.arange(len(x)))

    def dataset(self, name: str, seed: int) -> Dataset:
        rng = np.random.default_rng(seed)
        train = self.draw_rows(np.concatenate([rng.uniform(*region) for region in self.regions]), rng)
        test = self.draw_rows(np.linspace(*self.span, TEST_ROWS), rng)
        note = f"Built-in task with {len(train.y)} training rows and {TEST_ROWS} test rows: {self.summary}."
        return Dataset(name, train, test, _create_encoder(["x"], "y"), (note,), task=name)


@dataclass(frozen=True)
class Blobs:
    """Overlapping classes in two inputs."""

    summary: str
    centres: tuple[tuple[float, float], ...]
    model: Mapping[str, object]

    def dataset(self, name: str, seed: int) -> Dataset:
        rng, parts = np.random.default_rng(seed), []
        for count in (150, TEST_ROWS):
            y = np.arange(count) % len(self.centres)
            parts.append(Rows(rng.normal(np.array(self.centres)[y], 0.6), y, np.arange(count)))
        encoder = _create_encoder(["x1", "x2"], "class", "abcdefgh"[: len(self.centres)])
        return Dataset(name, parts[0], parts[1], encoder, (f"Built-in task: {self.summary}.",))


def _create_constant(sd: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.full_like(x, sd)


DEFAULT = "opposite"
TASKS: dict[str, Curve | Blobs] = {
    "opposite": Curve(
        "a dense, noisy region and a sparse, quiet one, so that risk and uncertainty point opposite ways",
        ((-2.0, 0.0, 300), (0.0, 2.0, 9)),
        (-1.7, 2.0),
        np.sin,
        lambda x: 0.2 + 0.4 / (1 + np.exp(3 * (x + 0.2))),
        _GAUSSIAN_NETWORK | {"noise": "input", "prior_scale": 1.5},
    ),
    "linear-small": Curve(
        "Osband's line with little data", ((-1, 1, 10),), (-2, 2), lambda x: 1 + 2 * x, _create_constant(0.5)
    ),
    "linear-large": Curve(
        "Osband's line with a lot", ((-1, 1, 1000),), (-2, 2), lambda x: 1 + 2 * x, _create_constant(0.5)
    ),
    "nonlinear": Curve(
        "Osband's nonlinear curve, under a (50, 50) network",
        ((-2, 2, 60),),
        (-3, 3),
        lambda x: x + 2 * np.sin(2 * x),
        _create_constant(0.5),
        _GAUSSIAN_NETWORK | {"hidden": (50, 50)},
    ),
    "gap": Curve(
        "a curve with no data in its middle",
        ((-2.5, -1, 40), (1, 2.5, 40)),
        (-3, 3),
        lambda x: np.sin(1.5 * x),
        _create_constant(0.15),
        _GAUSSIAN_NETWORK | {"prior_scale": 2.0},
    ),
    "blobs": Blobs(
        "three overlapping classes in two inputs",
        ((-1, 0), (1, 0), (0, 1.5)),
        _NETWORK | {"activation": "relu"},
    ),
}
