"""Which targets each built-in likelihood supports, and the network that the options describe."""

import numpy as np
from numpy.typing import ArrayLike

from ppl_compare.errors import UserError
from ppl_compare.models.network import Network
from ppl_compare.models.options import ModelOptions

MAX_GRADES = 50
MULTI_TARGET_LIKELIHOODS = ("normal", "student-t")


def is_whole(y: np.ndarray) -> bool:
    return not (y % 1).any()


def find_unsupported_reason(likelihood: str, y: np.ndarray) -> str | None:
    """Why the likelihood cannot describe the values `y`, or None if it can."""
    if likelihood in ("poisson", "negative-binomial") and (y.min() < 0 or not is_whole(y)):
        return "has values that are not counts"
    if likelihood == "lognormal" and y.min() <= 0:
        return "has values that are not positive" + ". For exact zeros, use hurdle" * bool(y.min() == 0)
    if likelihood == "hurdle" and (y.min() < 0 or y.max() == 0):
        return "must hold zeros and positive values only"
    if likelihood == "ordinal" and not 2 <= (count := len(np.unique(y))) <= MAX_GRADES:
        return f"has {count:,} distinct values, where 2 to {MAX_GRADES} are supported"
    return None


def create_network(
    options: ModelOptions,
    train_y: np.ndarray,
    all_y: np.ndarray,
    class_count: int,
    target: str,
    y_sd: ArrayLike = 1.0,
) -> Network:
    """`all_y` gives the support alone. `y_sd` is the network's unit, in the units of `train_y`."""
    likelihood = options.likelihood or "normal"
    noise: str | float | tuple[float, ...] = options.noise or "constant"
    if isinstance(noise, float):
        sds = (noise / np.asarray(y_sd, float)).tolist()
        noise = tuple(sds) if isinstance(sds, list) else sds
    shape = options.hidden, options.activation, noise, options.prior_scale
    if class_count:
        if noise != "constant":
            raise UserError("--noise is for regression, and the target holds classes.")
        if options.likelihood not in (None, "ordinal"):
            raise UserError(f"--likelihood {likelihood} is for regression, and the target holds classes.")
        grades = tuple(map(float, range(class_count))) if likelihood == "ordinal" else ()
        return Network(*shape, class_count, likelihood, grades)
    if train_y.ndim == 2:
        if likelihood not in MULTI_TARGET_LIKELIHOODS:
            raise UserError(
                f"Several targets need --likelihood normal or student-t. For {likelihood}, run once for each."
            )
        return Network(*shape, None, likelihood, target_shape=train_y.shape[1:])
    if reason := find_unsupported_reason(likelihood, all_y):
        raise UserError(f"The likelihood is {likelihood}, and {target!r} {reason}.")
    if likelihood == "ordinal":
        return Network(*shape, None, likelihood, tuple(np.unique(all_y).tolist()))
    if likelihood == "hurdle" and is_whole(all_y):
        likelihood = "count-hurdle"
    positive = train_y[train_y > 0]
    if likelihood in ("normal", "student-t") or not options.standardize or not positive.size:
        return Network(*shape, None, likelihood)
    if likelihood in ("lognormal", "hurdle"):
        shift, scale = np.log(positive).mean(), np.log(positive).std() if np.ptp(positive) else 1.0
    else:
        shift, scale = np.log((positive if likelihood == "count-hurdle" else train_y).mean()), 1.0
    # Rounded, so that the splits of one table usually share compiled code.
    scale = float(f"{scale:.1g}")
    return Network(*shape, None, likelihood, (), round(4 * shift / scale) * scale / 4, scale)
