"""Bandit tasks. The seed fixes an episode, so all agents get the same contexts and reward noise."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppl_compare.data.options import TableOptions
from ppl_compare.data.scaling import Scaling
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.inference.base import Fit
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.inspection import adapt
from ppl_compare.models.rewards import Rewards
from ppl_compare.studies.catalog import BANDITS


class Episode(NamedTuple):
    contexts: np.ndarray  # (steps, feature_count)
    means: np.ndarray  # (steps, arms): expected rewards, hidden from agents
    rewards: np.ndarray  # (steps, arms): an agent observes only that of its action


@dataclass(frozen=True)
class BanditTask:
    rewards: Rewards
    feature_count: int
    draw_contexts: Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]  # -> contexts, means
    noise_sd: tuple[float, ...] | float | None  # of the true rewards; None for Bernoulli
    identity: str = ""

    @property
    def model(self) -> Model:
        return adapt(self.rewards, self.feature_count + self.rewards.arms)

    def create_buffer(self, steps: int) -> Data:
        """One row per step, with weight 0 until that step is taken."""
        return Data(np.zeros((steps, self.model.inputs)), np.zeros(steps), np.zeros(steps))

    def draw_episode(self, seed: tuple[int, ...], steps: int) -> Episode:
        rng = np.random.default_rng(seed)
        contexts, means = self.draw_contexts(rng, steps)
        rewards = rng.binomial(1, means) if self.noise_sd is None else rng.normal(means, self.noise_sd)
        return Episode(contexts, means, rewards)


def build_inputs(contexts: np.ndarray, arms: int) -> np.ndarray:
    """The model's input for every context and arm: (contexts, arms, inputs)."""
    one_hot = np.broadcast_to(np.eye(arms), (len(contexts), arms, arms))
    return np.concatenate([np.repeat(contexts[:, None], arms, axis=1), one_hot], axis=2)


def _create_context_free(
    means: tuple[float, ...], noise_sd: tuple[float, ...] | float | None, rewards: Rewards
) -> BanditTask:
    return BanditTask(
        rewards, 0, lambda rng, steps: (np.zeros((steps, 0)), np.tile(means, (steps, 1))), noise_sd
    )


def _create_from_prior(rewards: Rewards, feature_count: int) -> BanditTask:
    def draw(rng: np.random.Generator, steps: int) -> tuple[np.ndarray, np.ndarray]:
        model, contexts = (
            adapt(rewards, feature_count + rewards.arms),
            rng.normal(size=(steps, feature_count)),
        )
        x = build_inputs(contexts, rewards.arms).reshape(-1, model.inputs)
        return contexts, Fit.of(model, model.prior_draws(rng, 1, x[:16])).predict(x).loc.reshape(steps, -1)

    return BanditTask(rewards, feature_count, draw, float(rewards.noise))


def _create_wheel(delta: float) -> BanditTask:
    def draw(rng: np.random.Generator, steps: int) -> tuple[np.ndarray, np.ndarray]:
        radius, angle = np.sqrt(rng.random(steps)), rng.random(steps)
        means = np.tile([1.2, 1, 1, 1, 1], (steps, 1))
        outer_rows: np.ndarray = np.flatnonzero(radius > delta)
        best_arms: np.ndarray = 1 + (4 * angle).astype(int)
        outer_arms = best_arms[outer_rows]
        means[outer_rows, outer_arms] = 50
        radians: np.ndarray = 2 * np.pi * angle
        directions = np.column_stack([np.cos(radians), np.sin(radians)])
        return radius[:, None] * directions, means

    # No small network fits the wheel's steps to within 0.01, so the model assumes more noise than there is.
    return BanditTask(Rewards(5, 2.0, 30.0, (30,)), 2, draw, 0.01)


def _load_table_task(path: str, options: TableOptions) -> BanditTask:
    dataset = load_table(path, options)
    if not dataset.encoder.classes:
        raise UserError(
            "A bandit needs a table of classes. If the target holds them, give --task classification."
        )
    x = Scaling.fit(dataset.train, True, False).inputs(np.vstack([dataset.train.x, dataset.test.x]))
    payoffs = np.eye(len(dataset.encoder.classes))[np.concatenate([dataset.train.y, dataset.test.y])]

    def draw(rng: np.random.Generator, steps: int) -> tuple[np.ndarray, np.ndarray]:
        rows = rng.choice(len(x), steps, replace=steps > len(x))
        return x[rows], payoffs[rows]

    return BanditTask(Rewards(payoffs.shape[1], 0.2, 1.0, (30,)), x.shape[1], draw, 0.0, dataset.digest)


def load_task(name: str, delta: float, table: TableOptions) -> BanditTask:
    tasks = {
        "arms": _create_context_free((5.0, 4.8, 4.7, 4.6), 0.3, Rewards(4, 0.3, 10.0)),
        "noisy-arm": _create_context_free((1.0, 0.7, 0.0), (0.2, 0.2, 3.0), Rewards(3, "arm", 3.0)),
        "bernoulli": _create_context_free((0.6, 0.5, 0.45, 0.4), None, Rewards(4, "bernoulli", 1.7)),
        "linear": _create_from_prior(Rewards(4, 0.5, 1.0), 5),
        "network": _create_from_prior(Rewards(4, 0.3, 1.0, (30,)), 4),
        "wheel": _create_wheel(delta),
    }
    if name in tasks:
        return tasks[name]
    if not Path(name).suffix and not Path(name).exists():
        raise create_unknown_name_error("bandit task", name, BANDITS)
    return _load_table_task(name, table)
