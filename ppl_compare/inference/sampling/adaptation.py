"""Warm-up for every sampler: the mass matrix, the step size, the trajectory length and the precision.

A posterior's `width` is the median sd of its weights in the whitened coordinates, and at least 1.
"""

import numpy as np

from ppl_compare.inference.sampling.kernels import apply_scale
from ppl_compare.inference.sampling.loop import Chains, Draws
from ppl_compare.inference.sampling.metric import estimate_scale, get_prior_spread, invert_scale

MAX_STEP_COUNT = 256
MAX_DESCENT_WINDOWS = 12
MIN_STEP_LENGTH = 0.05  # of one leapfrog step, in the whitened coordinates


def adapt_mass_matrix(chains: Chains, draws: Draws, is_stationary: bool = True) -> tuple[Chains, float]:
    """Set the metric from the later half of `draws`. Also returns the posterior's width in it."""
    later = slice(draws.length // 2 - draws.length, None)  # from the end, since early gradients may be absent
    whitened_gradient = np.nan_to_num(draws.gradient[:, later].astype(float))
    gradient = apply_scale(invert_scale(chains.scale).T, whitened_gradient)
    scale = estimate_scale(chains.model, gradient, is_stationary)
    ratio = np.sqrt(np.mean(whitened_gradient**2) / (np.mean(apply_scale(scale.T, gradient) ** 2) + 1e-30))
    # Far from the posterior, gradients overstate the curvature, so a long step can be right.
    step_size = np.clip(chains.fetch_step_sizes() * ratio, 1e-8, 1.5 if is_stationary else 1e12)
    size = chains.model.size
    weight_scale = scale[:size] if scale.ndim == 1 else scale[:size, :size]
    sds = apply_scale(invert_scale(weight_scale), draws.weights[:, later].astype(float)).std((0, 1))
    return chains.with_step_size(step_size).restart(scale=scale)[0], max(1.0, float(np.median(sds)))


def _average_step_sizes(chains: Chains) -> float:
    return float(np.exp(np.log(chains.fetch_step_sizes()).mean()))


def adapt_step_count(
    chains: Chains, width: float, factor: float = 1.0, limit: int = MAX_STEP_COUNT
) -> Chains:
    """Set the trajectory length to `factor` times the one that suits a posterior of this `width`."""
    step_count = round(factor * max(1.2, 0.55 * width) / _average_step_sizes(chains))
    return chains.with_parameters(step_count=int(np.clip(step_count, 1, limit)))


def adapt_step_size(chains: Chains, width: float, iterations: int) -> Chains:
    """Adapt each chain's step size to its target, then give all chains their geometric mean."""
    chains = adapt_step_count(chains, width)
    for adaptation_rate in (0.3, 0.08):
        chains, _ = chains.run(iterations // 2, adaptation_rate=adaptation_rate)
        chains = chains.with_step_size(_average_step_sizes(chains))
    return adapt_step_count(chains, width)


def needs_double_precision(chains: Chains) -> bool:
    """Whether float32 rounding shows in the energy or in the weights."""
    model, step_sizes = chains.model, chains.fetch_step_sizes()
    if chains.is_double or not (model.is_builtin or model.supports_double_precision):
        return False
    # Steps this small have no integration error, so any rejection comes from rounding.
    _, draws = chains.with_step_size(step_sizes / 30).with_parameters(step_count=2).run(8)
    has_energy_error = "acceptance_rate" in draws.stats and draws.stats["acceptance_rate"].mean() < 0.98
    reach = apply_scale(np.abs(chains.scale), np.ones(len(chains.scale)))
    is_coarse = (np.finfo(np.float32).eps * np.abs(chains.fetch_weights()) > 0.1 * reach).any()
    # Rounding noise makes adaptation shrink the step until it moves nothing, and then no error shows.
    has_collapsed = step_sizes.max() * model.size**0.5 < MIN_STEP_LENGTH
    return bool(has_energy_error or is_coarse or ("acceptance_rate" in draws.stats and has_collapsed))


def _shrink_initial_positions(chains: Chains) -> Chains:
    """Move a start towards the prior's centre while that gains over 20 nats a row, as under a wide prior."""
    centre, row_count = get_prior_spread(chains.model, len(chains.scale))[0], np.sum(chains.data.weight)
    candidates = centre + (chains.fetch_weights() - centre) / 2.0 ** np.arange(4)[:, None, None]
    densities = [chains.restart(weights)[1].stats["lp"][:, 0] for weights in candidates]
    densities = np.nan_to_num(densities, nan=-np.inf, neginf=-np.inf)
    if not np.isfinite(best := np.max(densities, 0)).all():
        raise FloatingPointError("The model's log density is not finite at a draw from its prior.")
    chosen = np.argmax(densities >= best - 20 * row_count, axis=0)
    return chains.restart(candidates[chosen, np.arange(len(chosen))])[0]


def _descend_to_typical_set(chains: Chains, is_double: bool) -> tuple[Chains, float]:
    """Short trajectories with fresh momentum, until the log density stops rising. Also returns the width.

    They lose energy fastest, and replace an optimiser without compiling another loop.
    """
    chains, start = chains.restart(is_double=is_double)
    chains = chains.with_step_size(0.3 / np.sqrt(1 + np.abs(start.gradient).max((1, 2))))
    for window in range(MAX_DESCENT_WINDOWS):
        chains = chains.with_parameters(step_count=min(4 << window, 16), target_acceptance=0.65)
        chains, draws = chains.run(16, adaptation_rate=0.8)
        chains, width = adapt_mass_matrix(chains, draws, is_stationary=False)
        rise = np.ptp(draws.stats["lp"][:, draws.length // 2 :], axis=1).max()
        if window >= 2 and (chains.is_past_deadline or rise <= 20 + chains.model.size / 2):
            break
    return chains, width


def warm_up(chains: Chains) -> tuple[Chains, float]:
    """Bring chains from their prior draws to the posterior. Also returns its width."""
    parameters = chains.parameters
    chains, width = _descend_to_typical_set(_shrink_initial_positions(chains), chains.is_double)
    if needs_double_precision(chains):
        chains, width = _descend_to_typical_set(chains, is_double=True)
    chains = chains.with_parameters(target_acceptance=0.75, momentum_refresh=0.6)
    for iterations in (24, 32):
        chains, width = adapt_mass_matrix(
            *adapt_step_count(chains, width, limit=64).run(iterations, adaptation_rate=0.5)
        )
    return adapt_step_count(chains.with_parameters(**parameters._asdict()), width), width


def tune(chains: Chains, iterations: int) -> Chains:
    """Chains that are ready to sample: `warm_up`, then `iterations` more of adaptation."""
    chains, width = adapt_mass_matrix(*warm_up(chains)[0].run(iterations * 2 // 3, adaptation_rate=0.2))
    return adapt_step_size(chains, width, iterations // 3)
