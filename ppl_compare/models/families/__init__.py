"""The observation families. Other modules call their methods, and never branch on a family's name."""

import numpyro.distributions as dist

from ppl_compare.errors import UserError
from ppl_compare.models.families.base import Family, Observation
from ppl_compare.models.families.discrete import (
    Categorical,
    NegativeBinomial,
    OrderedGrades,
    Ordinal,
    Poisson,
)
from ppl_compare.models.families.generic import Generic
from ppl_compare.models.families.location_scale import (
    Cauchy,
    Laplace,
    LocationScale,
    LogNormal,
    Normal,
    StudentT,
)
from ppl_compare.models.families.multi_target import MultiTarget
from ppl_compare.models.families.template import is_tfp
from ppl_compare.models.families.wrappers import Censored, Hurdle, ZeroInflated
from ppl_compare.models.tracing import unwrap_distribution

__all__ = [
    "FAMILIES",
    "Family",
    "LocationScale",
    "Observation",
    "OrderedGrades",
    "Ordinal",
    "extract_observation",
    "find_family",
]

# The families with formulas of their own, by the name of the distribution's class. Any other is `Generic`.
_SHARED_WITH_TFP: dict[str, Family] = {
    "Normal": Normal(),
    "StudentT": StudentT(),
    "Laplace": Laplace(),
    "Cauchy": Cauchy(),
    "LogNormal": LogNormal(),
} | {
    f"{name}{form}": Categorical()
    for name in ("Bernoulli", "Categorical")
    for form in ("", "Logits", "Probs")
}
_NEGATIVE_BINOMIALS = ("GammaPoisson", "NegativeBinomial2", "NegativeBinomialLogits", "NegativeBinomialProbs")
_BY_CLASS_NAME = (
    _SHARED_WITH_TFP
    | {"Poisson": Poisson()}
    | dict.fromkeys((*_NEGATIVE_BINOMIALS, "_HurdleNegativeBinomial2"), NegativeBinomial())
)
FAMILIES = {family.name: family for family in _BY_CLASS_NAME.values()}


def _unwrap(fn: dist.Distribution) -> dist.Distribution:
    fn = unwrap_distribution(fn)
    return vars(fn).get("tfp_dist", fn)


def _find_multi_target_family(fn: dist.Distribution, target_count: int) -> MultiTarget:
    if len(fn.event_shape):
        raise UserError(
            f"The observed site is {type(fn).__name__}, and noise that is correlated between targets is not "
            "supported. Use dist.Normal(loc, scale), with loc of shape (n, targets)."
        )
    if not isinstance(base := find_family(fn), LocationScale):
        raise UserError(
            f"The observed site is {type(fn).__name__}. Several targets need Normal, StudentT, Laplace or "
            "Cauchy: for any other distribution, run once for each target."
        )
    return MultiTarget(base, target_count)


def find_family(fn: dist.Distribution, target_shape: tuple[int, ...] = ()) -> Family:
    fn = _unwrap(fn)
    if target_shape:
        return _find_multi_target_family(fn, *target_shape)
    kind = type(fn)
    if len(fn.event_shape):
        raise UserError(
            f"The observed site is {kind.__name__}, whose values have shape {tuple(fn.event_shape)}. "
            "It must give one number for each row."
        )
    library = kind.__module__.partition(".")[0]  # a user's subclass may have another density
    if library == "numpyro" or (library == "tensorflow_probability" and is_tfp(kind)):
        if family := (_BY_CLASS_NAME if library == "numpyro" else _SHARED_WITH_TFP).get(kind.__name__):
            return family
        if isinstance(fn, dist.discrete.ZeroInflatedProbs):
            return ZeroInflated(find_family(fn.base_dist))
        if isinstance(fn, dist.discrete.HurdleProbs):
            return Hurdle(find_family(fn.base_dist))
    if kind in (dist.LeftCensoredDistribution, dist.RightCensoredDistribution):
        base = Generic.from_distribution(_unwrap(fn.base_dist))
        return Censored(base, kind is dist.LeftCensoredDistribution)
    if kind is dist.OrderedLogistic:
        return Ordinal(tuple(map(float, range(fn.cutpoints.shape[-1] + 1))))
    return Ordinal(fn.grades) if kind is OrderedGrades else Generic.from_distribution(fn)


def extract_observation(
    fn: dist.Distribution, row_count: int, target_shape: tuple[int, ...] = ()
) -> Observation:
    return find_family(fn, target_shape).extract(_unwrap(fn), row_count)
