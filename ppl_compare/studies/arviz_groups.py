"""The groups at the training rows that ArviZ's LOO, power scaling and predictive checks read."""

import jax
import numpy as np
import xarray as xr

from ppl_compare.inference.base import ROWS, Fit, get_chunk_size, get_output_count
from ppl_compare.studies.problem import Problem
from ppl_compare.studies.trees import DRAW, build_fit_groups, encode_site_name, thin_draws

MAX_LOG_LIKELIHOOD_VALUES = 2**22  # draws times rows, at 4 bytes each
MAX_PREDICTIVE_VALUES = 2**18
MIN_THINNED_DRAWS, MIN_PREDICTIVE_DRAWS = 400, 50


def build_arviz_groups(problem: Problem, fit: Fit, is_complete: bool = False) -> dict[str, xr.Dataset]:
    """`observed_data`, `log_likelihood` and `posterior_predictive`, in the target's units.

    Rows are never subsampled, because ArviZ would sum the subsample and call it the elpd. Unless
    `is_complete`, draws are thinned to bound the size, and there are no groups if too few would remain.
    """
    train, (chain_count, length) = problem.dataset.train, fit.shape
    row_count, name = len(train.y), encode_site_name(fit.model.observed)
    max_length = length if is_complete else MAX_LOG_LIKELIHOOD_VALUES // (chain_count * row_count)
    if max_length < length and max_length * chain_count < MIN_THINNED_DRAWS:
        return {}
    draws = np.arange(0, length, -(-length // max_length))
    fit, draw_count = thin_draws(fit, draws), chain_count * len(draws)
    predictive_count = (
        draw_count if is_complete else max(MAX_PREDICTIVE_VALUES // row_count, MIN_PREDICTIVE_DRAWS)
    )
    stride = max(draw_count // predictive_count, 1)
    predictive_draws = np.arange(draw_count).reshape(fit.shape)[:, ::stride]
    # Full chunks of at most ROWS rows reuse compiled programs, so the last chunk repeats the last row.
    size, rng = min(get_chunk_size(draw_count * get_output_count(fit.model)), ROWS), np.random.default_rng(0)
    is_discrete = fit.model.family.is_categorical or fit.model.family.is_count
    observed, log_densities, samples = train.y.astype(int if is_discrete else float), [], []
    for start in range(0, row_count, size):
        rows = np.minimum(np.arange(start, start + size), row_count - 1)
        mixture = problem.mixture(fit, train.x[rows])
        log_densities.append(mixture.log_densities(train.y[rows]).astype("f").reshape(*fit.shape, size))
        y = mixture.family.draw_samples(
            jax.tree.map(lambda a: a[predictive_draws.ravel()], mixture.seen), rng
        )
        samples.append(y.reshape(chain_count, -1, size).astype(observed.dtype))

    def build_group(chunks: list[np.ndarray], draws: np.ndarray) -> xr.Dataset:
        values = np.concatenate(chunks, axis=2)[..., :row_count]
        coords = {"chain": np.arange(chain_count), "draw": draws, "train_row": train.index}
        return xr.Dataset({name: ((*DRAW, "train_row"), values)}, coords)

    # With fewer draws in `log_likelihood` than in `posterior`, `psense_summary` gives NaN and a check mark.
    # Without `log_prior` it raises.
    return ({"log_prior": xr.Dataset()} if len(draws) < length else {}) | {
        "observed_data": xr.Dataset({name: ("train_row", observed)}, {"train_row": train.index}),
        "log_likelihood": build_group(log_densities, draws),
        "posterior_predictive": build_group(samples, draws[::stride]),
    }


def complete_arviz_groups(tree: xr.DataTree, problem: Problem, fit: Fit) -> xr.DataTree:
    """A copy of `tree` with those groups at every draw and every training row."""
    groups = build_arviz_groups(problem, fit, is_complete=True)
    groups["log_prior"] = build_fit_groups(fit).get("log_prior", xr.Dataset())
    return tree.assign({name: xr.DataTree(group) for name, group in groups.items() if len(group)})
