"""The noise level that optimised methods hold fixed, since fitting it with the weights drives it to zero.

A row's residual is too small when the row is fitted and too large when it is held out. In a linear-Gaussian
model the product of the two has the noise variance as its exact expectation, so the pilot fits the model's
noise to those products.
"""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from ppl_compare.backend.device import is_double_precision
from ppl_compare.backend.timing import measure_time
from ppl_compare.data.duplicates import group_equal_rows
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.optimization.lbfgs import minimise
from ppl_compare.inference.optimization.modes import Member, find_modes
from ppl_compare.models.adapter import Data, Model, PilotCache
from ppl_compare.models.families import LocationScale, Observation

FOLDS, ROUNDS = 5, 8
ERROR_FACTOR = 1.1  # the factor on the squared error out of fold that counts as a real change
LOW_NOISE = 0.1  # a noise level, in sds of the target, under which the pilot starts again from below
MAX_CACHED_PILOTS = 8


class Noise(NamedTuple):
    data: Data  # with the noise at the training rows
    shared: dict[str, np.ndarray]
    details: dict[str, str | float]
    notes: tuple[str, ...] = ()
    gradient_count: float = 0  # the pilot's

    def apply(self, model: Model, data: Data) -> Data:
        """Other rows with this noise."""
        if "noise_weights" in self.shared:
            return set_noise(model, self.shared["noise_weights"], data)
        if any(values is not None and values.size > 1 for values in (self.data.scale, self.data.df)):
            # The model fixes the noise of each row.
            return hold_noise(model, data).data
        return data._replace(scale=self.data.scale, df=self.data.df)

    def attach(self, fit: Fit, **details: object) -> Fit:
        shared, details = {**fit.shared, **self.shared}, {**fit.details, **self.details, **details}
        if "gradients" in fit.details:
            details["gradients"] = fit.details["gradients"] + round(self.gradient_count)
        return replace(fit, shared=shared, details=details, notes=fit.notes + self.notes)


def assign_folds(data: Data) -> np.ndarray:
    """Which rows each fold holds out, (FOLDS, rows). The same for every method and seed.

    Equal rows share a fold, since a held-out row with a copy in training would be predicted without error.
    """
    groups = group_equal_rows(np.column_stack([data.x, data.y]))
    if groups.max() + 1 < 4 * FOLDS:  # rows of a few discrete values coincide by chance
        groups = np.arange(len(groups))
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLDS == np.arange(FOLDS)[:, None]


def set_noise(model: Model, weights: np.ndarray, data: Data) -> Data:
    observation = jax.tree.map(lambda a: a[0].astype(float), Fit.of(model, weights[None]).predict(data.x))
    return data._replace(scale=observation.scale, df=observation.df)


def _residual_loss(model: Model, weights: jax.Array, data: Data, member: None, key: jax.Array) -> jax.Array:
    observation = model.observe(weights, data.x)
    centred = Observation(0.0, observation.scale, observation.df)
    log_density = model.family.get_noise_family().compute_log_density(centred, data.y)
    return -data.weight @ log_density - model.log_prior(weights, data.x)


def _get_scale(data: Data) -> np.ndarray:
    assert data.scale is not None, "`set_noise` has not been applied"
    return data.scale


def _combine_residuals(model: Model, data: Data, in_fold: np.ndarray, out_of_fold: np.ndarray) -> np.ndarray:
    """Residuals whose mean square, in units of the present noise, is each target's mean product."""
    product = in_fold * out_of_fold
    precision = model.family.add_target_axis(data.weight) / _get_scale(data) ** 2
    net_fraction = np.sum(precision * product, 0) / (np.sum(precision * np.abs(product), 0) + 1e-300)
    return np.sign(out_of_fold) * np.sqrt(np.abs(product) * np.maximum(net_fraction, 0.1))


class NoiseEstimate(NamedTuple):
    error: float  # the squared error out of fold; its geometric mean over targets
    level: np.ndarray  # the mean noise scale of each target
    weights: np.ndarray
    gradient_count: float


def _alternate_fits(model: Model, data: Data, level: np.ndarray, steps: int) -> NoiseEstimate:
    """Fit the folds and the noise in turn, from a first noise level, until it converges."""
    rng, held_out = np.random.default_rng(0), assign_folds(data)
    members = [Member.plain(weight) for weight in (*~held_out, np.ones(len(data.y)))]
    # One start for all folds keeps them in one basin, so that they differ by their rows alone.
    noise = model.starts(rng, 1, data.x)
    weights = np.repeat(noise, len(members), axis=0)
    data = set_noise(model, noise[0], data)
    data = data._replace(scale=0 * _get_scale(data) + level)
    min_error, (targets, is_used) = np.inf, model.family.transform_targets(data.y)
    row_weights, gradient_count = data.weight * is_used, 0.0
    for _ in range(ROUNDS):
        solution = find_modes(model, data, weights, members, steps=steps, tolerance=0.3)
        weights, gradient_count = solution.params, gradient_count + solution.gradient_count
        means = Fit.of(model, weights).predict(data.x).loc
        in_fold = targets - means[-1]
        out_of_fold = targets - (means[:-1] * model.family.add_target_axis(held_out)).sum(0)
        errors = row_weights @ out_of_fold**2
        # More noise shrinks a mode, which raises the next estimate. Stop once that predicts worse.
        if (error := np.prod(errors ** (1 / errors.size))) > ERROR_FACTOR * min_error:
            break
        min_error, residuals = min(min_error, error), data._replace(weight=row_weights)
        residuals = residuals._replace(y=_combine_residuals(model, residuals, in_fold, out_of_fold))
        solution = minimise(_residual_loss, model, residuals, noise, [None], 2000)
        noise, gradient_count = solution.params, gradient_count + solution.gradient_count
        before, data = _get_scale(data), set_noise(model, noise[0], data)
        log_ratios = np.log(_get_scale(data) / before)
        if np.abs(log_ratios).mean(0).max() < 0.03:
            break
    level = np.sum(model.family.add_target_axis(row_weights) * _get_scale(data), 0) / np.sum(row_weights)
    return NoiseEstimate(min_error, level, noise[0], gradient_count)


def _fit_pilot(model: Model, data: Data) -> NoiseEstimate:
    targets, is_used = model.family.transform_targets(data.y)
    target_sd = targets[is_used & (data.weight > 0)].std(0)
    target_sd = np.where(target_sd > 0, target_sd, 1.0)
    above = _alternate_fits(model, data, target_sd / 4, 600)
    if (is_high := above.level > LOW_NOISE * target_sd).all():
        return above
    # From a high initial level, it can converge where detail that the prior smooths away counts as noise.
    below = _alternate_fits(model, data, above.level / np.where(is_high, 1, 4), 10_000)
    best = below if ERROR_FACTOR * below.error < above.error else above
    return best._replace(gradient_count=above.gradient_count + below.gradient_count)


def _hold_given_noise(model: Model, data: Data, sd: float | np.ndarray) -> Noise:
    """Noise whose sd, which for Laplace and Student-t likelihoods is not their scale, is `sd`."""
    df = set_noise(model, model.prior_spread[0], data).df
    if df is not None and (len(df) > 1 or df.min() <= 2):
        raise NotApplicable("A noise sd needs one Student-t df above 2 for all rows. Use noise=pilot.")
    family = model.family.get_marginal_family()
    assert isinstance(family, LocationScale)
    scale = np.full((1, *model.family.target_shape), sd) / np.sqrt(family.get_standard_variance(df))
    shared = {"noise_scale": scale} | ({} if df is None else {"noise_df": df})
    return Noise(data._replace(scale=scale, df=df), shared, {"noise": "given"})


def hold_noise(model: Model, data: Data, setting: float | str = "pilot") -> Noise:
    """The noise for an optimised method: the model's own if it fixes it, a given sd, or the pilot's."""
    family = model.family
    if not family.has_dispersion:
        return Noise(data, {}, {"noise": "the mean's own"})
    if not isinstance(setting, str):
        if not family.is_continuous:
            raise NotApplicable(f"A fixed noise sd or `tau` does not apply to the {family.name} likelihood.")
        return _hold_given_noise(model, data, setting / data.unit)
    if not family.has_noise_scale:
        note = (
            f"Any dispersion parameter of the {family.name} likelihood was optimised together with the "
            "weights, which can understate risk."
        )
        return Noise(data, {}, {"noise": "joint"}, (note,))
    if not model.learns_noise:
        return Noise(set_noise(model, model.prior_spread[0], data), {}, {"noise": "fixed by the model"})
    if setting == "joint":
        return Noise(data, {}, {"noise": "joint"})
    data_hash = hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in data[:3])).digest()
    key = model, data_hash, is_double_precision()
    cache = data.pilots or PilotCache()
    with measure_time() as request, cache.lock:  # concurrent fits wait for one pilot
        if key not in cache.entries:
            with measure_time() as stopwatch:
                estimate = _fit_pilot(model, data)
            cache.entries[key] = (
                estimate.weights,
                (estimate.gradient_count, stopwatch.seconds, stopwatch.warm_seconds),
            )
        weights, (gradient_count, seconds, warm_seconds) = cache.entries[key]
        if len(cache.entries) > MAX_CACHED_PILOTS:
            del cache.entries[next(iter(cache.entries))]
    # Every method that shares the pilot is charged for it, once.
    details: dict[str, str | float] = {
        "noise": "pilot",
        "reused_seconds": seconds - request.seconds,
        "reused_warm_seconds": warm_seconds - request.warm_seconds,
    }
    return Noise(set_noise(model, weights, data), {"noise_weights": weights}, details, (), gradient_count)
