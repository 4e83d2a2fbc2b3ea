"""Whether the model fits the training rows, judged on their leave-one-out predictive distributions."""

from typing import TYPE_CHECKING, TypedDict

import numpy as np
from scipy import linalg, special, stats

from ppl_compare.studies.model_choice import is_coarse
from ppl_compare.studies.problem import Problem
from ppl_compare.studies.surrogate import build_terms, find_distinct_rows, find_nearest_rows, standardize

if TYPE_CHECKING:
    from ppl_compare.studies.chain_diagnostics import LeaveOneOut

MIN_ROWS = 30
LEVEL = 0.008  # the false alarm rate of each of the three significance tests
MAX_PAIRED_INPUTS = 16  # inputs up to which products of two are tested


class Check(TypedDict):
    passed: bool
    message: str


def _test_terms(terms: dict[str, np.ndarray], values: np.ndarray) -> tuple[float, str]:
    """The smallest p-value of an F test of `values` on a term, with Bonferroni's correction, and its name."""
    centred, p_values = values - values.mean(), {"": 1.0}
    for name, term in terms.items():
        basis = linalg.orth(term - term.mean(0), rcond=1e-8)
        if rank := basis.shape[1]:
            explained = min(np.sum((centred @ basis) ** 2) / (centred @ centred + 1e-300), 1)
            p_values[name] = special.betaincc(rank / 2, (len(values) - rank - 1) / 2, explained)
    name = min(p_values, key=p_values.__getitem__)
    return min(p_values[name] * len(terms), 1), name


def _name_terms(x: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    return dict(zip([*names, "the inputs together"], build_terms(x, 5), strict=False))


def _create_check(p_value: float, success: str, failure: str, remedy: str) -> Check:
    if p_value >= LEVEL:
        return {"passed": True, "message": success}
    evidence = "p < 1e-10" if p_value < 1e-10 else f"p = {p_value:.1g}"
    return {"passed": False, "message": f"{failure} ({evidence}). {remedy}"}


def _get_remedy(problem: Problem, by_likelihood: dict[str, str], own_model: str) -> str:
    """The remedy for the built-in likelihood, or for any other by the key "", or else for a user's model."""
    if problem.options.model is not None:
        return own_model
    return by_likelihood.get(problem.options.likelihood or "", by_likelihood[""])


def _check_noise(problem: Problem, terms: dict[str, np.ndarray], pit: np.ndarray) -> Check:
    p_value, name = _test_terms(terms, np.abs(pit - 0.5))
    is_varying = problem.options.noise == "input"
    remedies = {
        "": "Try a larger --prior-scale or --hidden." if is_varying else "Try --noise input.",
        "poisson": "Try --likelihood negative-binomial --noise input.",
        "ordinal": "Try --task classification.",
    }
    if not is_varying and problem.options.likelihood not in ("normal", "poisson", "ordinal"):
        remedies[""] = f"Try --likelihood {problem.options.likelihood} --noise input."
    return _create_check(
        p_value,
        "The size of the residuals follows the model's noise.",
        f"The noise varies with {name} in a way that the model misses, so risk is wrong at some rows",
        _get_remedy(problem, remedies, "Let the noise's scale depend on the inputs."),
    )


def _check_tails(problem: Problem, z: np.ndarray) -> Check:
    p_values = {
        "have heavier tails than the model allows": stats.kurtosistest(z, alternative="greater").pvalue,
        "are more skewed than the model allows": stats.skewtest(z).pvalue,
        "are more dispersed than the model allows": stats.chi2.sf(z @ z, len(z)),
    }
    finding = min(p_values, key=p_values.__getitem__)
    remedies = {
        "": "Try --likelihood student-t, or transform the target.",
        "normal": "Try --likelihood student-t, or lognormal for a positive target.",
        "student-t": "Look for wrong values, or try --likelihood lognormal for a positive target.",
        "poisson": "Try --likelihood negative-binomial.",
        "negative-binomial": "Try --likelihood hurdle, or ordinal.",
        "ordinal": "Try --task classification.",
    }
    if problem.options.noise == "input":
        remedies = {
            name: f"{text} If the noise changes abruptly, try --prior-scale 3."
            for name, text in remedies.items()
        }
    return _create_check(
        3 * p_values[finding],
        "The residuals show no heavy tails or skew beyond the model's.",
        f"The residuals {finding}",
        _get_remedy(problem, remedies, "Try a Student-t, a skewed distribution or a mixture."),
    )


def _check_structure(problem: Problem, x: np.ndarray, names: list[str], z: np.ndarray) -> Check:
    z, ranks = standardize(np.clip(z, -3, 3)), standardize(stats.rankdata(x, axis=0))
    terms = _name_terms(x, names)
    if x.shape[1] <= MAX_PAIRED_INPUTS:
        for i, j in zip(*np.triu_indices(x.shape[1], 1), strict=True):
            terms[f"the product of {names[i]} and {names[j]}"] = ranks[:, [i]] * ranks[:, [j]]
    p_value, name = _test_terms(terms, z)
    pairs = np.unique(np.sort(np.column_stack([np.arange(len(z)), find_nearest_rows(x)])), axis=0)
    p_value, name = min(
        (p_value, name), (stats.norm.sf(z[pairs].prod(1).sum() / len(pairs) ** 0.5), "nearby rows")
    )
    remedy = (
        "Try a larger --prior-scale, or more layers in --hidden."
        if problem.options.hidden
        else "Try --hidden 50."
    )
    return _create_check(
        2 * p_value,
        "No structure is left in the residuals.",
        f"The residuals can be predicted from {name}, so part of the function is counted as risk",
        _get_remedy(problem, {"": remedy}, "Try a more flexible mean function, or a wider prior."),
    )


def _check_gain(problem: Problem, loo: LeaveOneOut, y: np.ndarray) -> Check:
    weights, row_count = np.exp(loo.log_weights), len(y)
    if problem.dataset.encoder.classes:
        counts, baseline = np.bincount(y.astype(int)), "the class frequencies"
        frequencies = (counts[y.astype(int)] - 0.5) / (row_count - 1 + len(counts) / 2)
        ratio = special.logsumexp(loo.log_weights + loo.log_densities, 0).sum() / np.log(frequencies).sum()
    else:
        # Clipped, so that a few outliers do not decide the result.
        limits, baseline = np.quantile(y, [0.02, 0.98]), "the mean"
        limits = limits if limits[0] < limits[1] else np.array([y.min(), y.max()])
        y, mean = np.clip([y, (weights * loo.mixture.parts.f).sum(0)], *limits)
        ratio = np.mean((y - mean) ** 2) / (y.var() * (row_count / (row_count - 1)) ** 2 + 1e-300)
    loss = "log loss" if problem.dataset.encoder.classes else "squared error"
    message = f"The model's leave-one-out {loss} is {ratio:.1%} of that of predicting {baseline}."
    if ratio < 1:
        return {"passed": True, "message": message}
    remedy = "The inputs may say nothing about the target. Check --target, or try other inputs or more rows."
    return {"passed": False, "message": f"{message} {remedy}"}


def _check_whole_numbers(problem: Problem) -> Check:
    if not is_coarse(problem.dataset.train.y):
        return {"passed": True, "message": "The target does not consist of a few repeated whole numbers."}
    remedy = _get_remedy(
        problem,
        {"": "Try --likelihood ordinal for grades, or poisson or negative-binomial for counts."},
        "Try OrderedLogistic for grades, or Poisson or NegativeBinomial2 for counts.",
    )
    message = "The target holds repeated whole numbers, on which a density can grow without limit."
    return {"passed": False, "message": f"{message} {remedy}"}


def _compute_pit(loo: LeaveOneOut, y: np.ndarray) -> np.ndarray:
    """Each row's randomised leave-one-out CDF value, which is uniform if the model is right."""
    if loo.mixture.family.is_categorical:
        high = np.take_along_axis(loo.mixture.parts.f.cumsum(-1), y.astype(int)[None, :, None], -1)[..., 0]
        bounds = high - np.exp(loo.log_densities), high
    else:
        bounds = loo.mixture.compute_pit_bounds(y)
    low, high = ((np.exp(loo.log_weights) * bound).sum(0) for bound in bounds)
    # Not the table's seed 0, whose uniform numbers may also have generated its inputs.
    return np.clip(low + np.random.default_rng(0x5EED).random(len(y)) * (high - low), 1e-12, 1 - 1e-12)


def run_model_checks(problem: Problem, loo: LeaveOneOut) -> dict[str, Check]:
    """The checks that apply, by name. Under MIN_ROWS distinct rows there are none."""
    train, family = problem.dataset.train, loo.mixture.family
    x, y = train.x[loo.rows], train.y[loo.rows]
    rows = find_distinct_rows(x, y)
    if len(rows) < MIN_ROWS:
        return {}
    x, pit = x[rows], _compute_pit(loo, y)[rows]
    names = [repr(name) for column in problem.dataset.encoder.columns for name in column.inputs]
    z, checks = special.ndtri(pit), {}
    if not family.is_categorical:
        terms = _name_terms(
            np.column_stack([x, loo.mixture.parts.mean[rows]]), [*names, "the predicted mean"]
        )
        checks["varying_noise"] = _check_noise(problem, terms, pit)
        checks["tails_and_skew"] = _check_tails(problem, z)
    checks["residual_structure"] = _check_structure(problem, x, names, z)
    if not family.is_censored:  # a censored target is not the value that the mean predicts
        checks["gain_over_mean"] = _check_gain(problem, loo, y)
    if not (family.is_categorical or family.is_count):
        checks["whole_number_density"] = _check_whole_numbers(problem)
    return checks
