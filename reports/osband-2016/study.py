"""The claims of Osband (2016), "Risk versus Uncertainty in Deep Learning", each beside a measurement."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ppl_compare import Data, adapt, compare, drop, method
from reports.pages import copy_figure, format_table, write_readme

SD = 0.5
HIS_METHODS = {
    "reference": "reference",
    "naive ensemble": "ensemble:members=10",
    "smoothed": "smoothed:members=10:smoothing=0.25",
    "bootstrap": "bootstrap:members=10",
    "SmoothedBoot": "smoothed-bootstrap:members=10:smoothing=0.25",
    "dropout 0.5": "dropout:rate=0.5:draws=1000",
    "dropout 0.9": "dropout:rate=0.9:draws=1000",
}
FIGURES = {
    "linear-small": "Figure 1: 10 rows of y = 1 + 2x, with x uniform on (-1, 1) and noise sd 0.5.",
    "linear-large": "Figure 2: 1,000 such rows. A posterior's uncertainty on the data falls.",
    "nonlinear": "Figure 3: 60 rows of y = x + 2 sin 2x, with x uniform on (-2, 2) and noise sd 0.5.",
}


def level(x: jax.Array, y: jax.Array | None = None, prior_sd: float = 1000.0) -> None:
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(1.0, prior_sd)), SD), obs=y)


def units(x: jax.Array, y: jax.Array | None = None, count: int = 6) -> None:
    w = numpyro.sample("w", dist.Normal(0, 1000).expand((count,)).to_event())
    numpyro.sample("y", dist.Normal(drop(w * jnp.ones((len(x), 1))).sum(1), SD), obs=y)


def draw_means(label: str, model: Callable, y: np.ndarray) -> np.ndarray:
    fit = method(label).fit(adapt(model, 1), Data.of(np.zeros(len(y))[:, None], y), jax.random.key(0))
    return fit.predict(np.zeros((1, 1))).loc.astype(float)


def check_equation_1() -> Iterator[dict]:
    for n in (1, 10, 1000):
        y, variance = np.random.default_rng(0).normal(2, SD, n), 1 / (1 / 0.4**2 + n / SD**2)
        f = draw_means("reference:ess=10000", partial(level, prior_sd=0.4), y)
        mean = variance * (1 / 0.4**2 + y.sum() / SD**2)
        yield {"n": n, "mean": mean, "measured mean": f.mean(), "sd": variance**0.5, "measured sd": f.std()}


def check_linear_dropout() -> Iterator[dict]:
    for k, p, mean, n in (
        (6, 0.3, 2, 20),
        (6, 0.3, 2, 2000),
        (6, 0.3, 8, 20),
        (10, 0.9, 2, 20),
        (100, 0.5, 2, 20),
    ):
        f = draw_means(
            f"dropout:rate={p}:draws=100000", partial(units, count=k), mean + np.resize([-SD, SD], n)
        )
        q = 1 - p
        yield {
            "K, p, ȳ, n": f"{k}, {p}, {mean}, {n}",
            "mean: printed": mean,
            "exact": mean * k * q / (k * q + p),
            "measured": f.mean(),
            "variance: printed": p * mean / (q * k),
            "exact ": k * p * q * mean**2 / (k * q + p) ** 2,
            "measured ": f.var(),
        }


def check_label_noise(n: int = 25) -> Iterator[dict]:
    y = np.random.default_rng(0).normal(2, SD, n)
    variances = {"smoothed": SD**2, "bootstrap": y.var(), "smoothed-bootstrap": y.var() + SD**2}
    for name, variance in variances.items():
        f = draw_means(f"{name}:members=4000", level, y)
        yield {
            "method": name,
            "posterior's variance": SD**2 / n,
            "derived": variance / n,
            "measured": f.var(),
        }


def build_figure_section(task: str, title: str, **model: object) -> Iterator[str]:
    run = compare(task, methods=HIS_METHODS, out=f"runs/osband-{task}", overwrite=True, **model)
    x, rows = run.dataset.test.x[:, 0], [run.rows(label) for label in run.fits]
    scores = run.scores[
        ["method", "uncertainty_ratio", "uncertainty_error", "risk_ratio", "converged"]
    ].copy()
    if task == "opposite":
        bars = {"uncertainty": ["uncertainty_sd"], "whole error bar": ["uncertainty_sd", "risk_sd"]}
        for name, parts in bars.items():
            sds = [np.linalg.norm(found[parts], axis=1) for found in rows]
            scores[f"{name}: noisy over quiet"] = [sd[x < -0.5].mean() / sd[x > 0.5].mean() for sd in sds]
    else:
        inside = np.abs(x) <= np.abs(run.dataset.train.x).max()
        scores["uncertainty on the data"] = [found["uncertainty_sd"][inside].median() for found in rows]
    figure = copy_figure(run, "bands", __file__, title)
    yield f"The reference is {run.record['reference']['status']}. {figure}"
    yield format_table(scores)


def build_sections() -> Iterator[str]:
    yield "## Equation 1\n\nClaim: a normal mean's posterior concentrates. Here μ₀ = 1, σ₀ = 0.4 and σ = 0.5."
    yield format_table(check_equation_1())
    yield (
        "## The linear dropout example\n\nClaim: with K units and drop rate p, the mean is ȳ and the "
        "variance pȳ / ((1 − p)K), whatever n is. The printed variance lacks a square on ȳ, and both "
        "figures hold only for large K. With q = 1 − p, the exact ones are ȳKq / (Kq + p) and Kpqȳ² / (Kq "
        "+ p)²."
    )
    yield format_table(check_linear_dropout())
    yield (
        "With 100 units on 20 rows the loss is nearly flat, so training stops a fraction of a nat short, and "
        "the variance is somewhat high."
    )
    yield (
        "## Label noise\n\nClaim: adding N(0, σ²) to the labels gives the flat-prior posterior. Resampling"
        " as well adds its own variance. With 4,000 members, a measured variance has a standard error of "
        "2%."
    )
    yield format_table(check_label_noise())
    yield (
        "## Figures 1 to 3\n\nClaim: dropout's spread follows its rate, and not the amount of data. The "
        "methods have his settings: 10 members, smoothing variance 1/4, and 1,000 passes. He gives no "
        "data, so these are our built-in tasks, under a (50, 50) tanh network. Ten exact draws would have "
        "an `uncertainty_error` near 0.2."
    )
    for number, (task, about) in enumerate(FIGURES.items(), 1):
        yield about
        yield from build_figure_section(
            task, f"figure-{number}", hidden=(50, 50), activation="tanh", prior_scale=1.0
        )
    yield (
        "## Figure 4\n\nClaim: with noise that depends on the input, dropout's error bar follows the risk, "
        "which can be the opposite of the uncertainty. The data is the task `opposite`, with its own model: "
        "300 noisy rows on the left, and 9 quiet ones on the right."
    )
    yield from build_figure_section("opposite", "figure-4")


if __name__ == "__main__":
    write_readme(__file__, "Osband (2016): risk versus uncertainty", *build_sections())
