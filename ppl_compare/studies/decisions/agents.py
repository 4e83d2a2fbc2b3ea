"""Bandit agents. Each runs one episode: it refits on its buffer, then scores every arm at the next steps."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from scipy.special import expit

from ppl_compare.backend.random import draw_key
from ppl_compare.errors import NotApplicable
from ppl_compare.inference import registry
from ppl_compare.inference.base import Fit, Method
from ppl_compare.inference.optimization.stochastic import OnlineAdam
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import Observation
from ppl_compare.studies.catalog import BanditOptions
from ppl_compare.studies.decisions.bandit_tasks import BanditTask

FIRST_BUDGET_FACTOR = 10  # the first refit has no warm start
MONITOR_ROWS = 40


@runtime_checkable
class OnlineMethod[State](Protocol):
    """A method that continues from its state on new rows."""

    def init(self, model: Model, data: Data, key: jax.Array) -> State: ...
    def update(self, state: State, data: Data, budget: int) -> State: ...
    def build_fit(self, state: State, draw_count: int, rng: np.random.Generator) -> Fit: ...


class _LossAdapter(OnlineAdam):
    """Continues a user's method that has `loss`, `start`, `draw` and `fit_type`."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def __getattr__(self, name: str) -> object:
        return getattr(self.method, name)


class _FitAdapter(NamedTuple):
    """Fits a method that has only `fit` from scratch, always with one key. The state is its arguments."""

    method: Method

    def init(self, model: Model, data: Data, key: jax.Array) -> tuple[Model, Data, jax.Array]:
        return model, data, key

    def update(self, state: tuple, data: Data, budget: int) -> tuple[Model, Data, jax.Array]:
        return state[0], data, state[2]

    def build_fit(self, state: tuple, draw_count: int, rng: np.random.Generator) -> Fit:
        return self.method.fit(*state)


def create_online_method(method: Method) -> OnlineMethod:
    if isinstance(method, OnlineMethod):
        return method
    has_loss = all(hasattr(method, name) for name in ("loss", "start", "draw", "fit_type"))
    return _LossAdapter(method) if has_loss else _FitAdapter(method)


class Agent:
    """Selects arms uniformly at random. Subclasses override `refit` and `score_arms`."""

    def __init__(self, task: BanditTask, rng: np.random.Generator, options: BanditOptions) -> None:
        self.task, self.rng, self.options = task, rng, options

    def refit(self, data: Data) -> None:
        self.data = data

    def score_arms(self, x: np.ndarray) -> np.ndarray:
        """(steps, arms) from inputs of (steps, arms, inputs). The arm with the highest score is selected."""
        return self.rng.random(x.shape[:2])


class ConjugateThompson(Agent):
    """Thompson sampling from a conjugate posterior, given the true noise."""

    def score_arms(self, x: np.ndarray) -> np.ndarray:
        task, data, rng, feature_count = self.task, self.data, self.rng, self.task.feature_count
        arm_weights = data.weight[:, None] * data.x[:, feature_count:]
        if task.noise_sd is None:
            return rng.beta(1 + data.y @ arm_weights, 1 + (1 - data.y) @ arm_weights, x.shape[:2])
        design, new_design = (
            np.column_stack([a[:, :feature_count] / feature_count**0.5, np.ones(len(a))])
            for a in (data.x, x[:, 0])
        )
        scores, prior_precision = [], np.eye(feature_count + 1) / task.rewards.prior_scale**2
        for precision in (arm_weights / np.square(task.noise_sd)).T:
            covariance = np.linalg.inv((design.T * precision) @ design + prior_precision)
            draws = rng.multivariate_normal(covariance @ design.T @ (precision * data.y), covariance, len(x))
            scores.append((draws * new_design).sum(1))
        return np.transpose(scores)


class Thompson(Agent):
    """Takes one function draw per step, and selects its argmax."""

    def __init__(
        self, task: BanditTask, rng: np.random.Generator, options: BanditOptions, method: Method
    ) -> None:
        super().__init__(task, rng, options)
        self.method, self.state = create_online_method(method), None

    def refit(self, data: Data) -> None:
        data = data._replace(monitor=data.x[np.resize(np.flatnonzero(data.weight), MONITOR_ROWS)])
        budget = self.options.budget
        if self.state is None:
            self.state = self.method.init(self.task.model, data, draw_key(self.rng))
            budget *= FIRST_BUDGET_FACTOR
        elif self.options.fresh and hasattr(self.method, "redraw"):
            self.state = self.method.redraw(self.state, data, self.rng)
        self.state = self.method.update(self.state, data, budget)

    def build_fit(self, draw_count: int) -> Fit:
        return self.method.build_fit(self.state, draw_count, self.rng)

    def _draw_observations(self, x: np.ndarray) -> Observation:
        """Arrays of (steps, arms), from another function draw at each step."""
        observation = self.build_fit(len(x)).predict(x.reshape(-1, x.shape[2]))
        loc, scale = observation.loc, observation.scale
        draw_indices = self.rng.choice(len(loc), len(x), replace=len(loc) < len(x))
        index = draw_indices[:, None], np.arange(loc.shape[1]).reshape(x.shape[:2])
        if loc.ndim == 3:  # the probability of a reward
            return Observation(expit(loc[..., 1][index] - loc[..., 0][index]))
        return Observation(loc[index], np.broadcast_to(scale, loc.shape)[index])

    def score_arms(self, x: np.ndarray) -> np.ndarray:
        return self._draw_observations(x).loc


class EpsilonGreedy(Thompson):
    def score_arms(self, x: np.ndarray) -> np.ndarray:
        is_random = self.rng.random((len(x), 1)) < self.options.epsilon
        return np.where(is_random, Agent.score_arms(self, x), super().score_arms(x))


class Predictive(Thompson):
    """Samples a reward, with aleatoric noise, where Thompson sampling samples its mean."""

    def score_arms(self, x: np.ndarray) -> np.ndarray:
        observation, rng = self._draw_observations(x), self.rng
        loc, scale = observation.loc, observation.scale
        return rng.binomial(1, loc) + rng.random(loc.shape) / 2 if scale is None else rng.normal(loc, scale)


def create_agent(
    label: str, method: Method | None, task: BanditTask, rng: np.random.Generator, options: BanditOptions
) -> Agent:
    """A baseline if `method` is None, else Thompson sampling with it."""
    if method is not None:
        return Thompson(task, rng, options, method)
    if label == "exact" and task.rewards.hidden:
        raise NotApplicable("A network's posterior has no closed form. Use `reference`.")
    if label in ("uniform", "exact"):
        return (Agent if label == "uniform" else ConjugateThompson)(task, rng, options)
    agent_type = {"greedy": Thompson, "epsilon-greedy": EpsilonGreedy, "predictive": Predictive}[label]
    method = registry.method("randomized-prior" if label == "predictive" else "map")
    return agent_type(task, rng, options, method)
