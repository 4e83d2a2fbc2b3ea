"""The claims of Gal and Ghahramani (2016), "Dropout as a Bayesian Approximation", each beside a measurement.

In the paper, p is the probability of keeping a unit. The argument is a CSV file of their CO2 series.
"""

import sys
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import logsumexp

from ppl_compare import Data, adapt, compare, drop
from ppl_compare.inference.hashing import uniform
from ppl_compare.inference.methods.dropout import DropoutConfig, dropout_loss
from ppl_compare.studies.restoration import restore_problem
from ppl_compare.studies.trees import restore_fit_from_tree
from reports.pages import copy_figure, format_table, write_readme

KEEP, LENGTH, ROWS, WIDTH = 0.8, 0.5, 40, 8


def check_moments(tau: float = 25.0) -> Iterator[dict]:
    label = f"dropout:rate=0.1:tau={tau}"
    run = compare("gap", methods=label)
    problem, test, ours = restore_problem(run), run.dataset.test, run.rows(label)
    passes = problem.mixture(restore_fit_from_tree(run.fits[label], problem.model), test.x).seen.loc
    variance = 1 / tau + (passes**2).mean(0) - passes.mean(0) ** 2
    density = logsumexp(-tau / 2 * (test.y - passes) ** 2, 0) - np.log(len(passes) * np.sqrt(2 * np.pi / tau))
    for name, theirs, found in (
        ("mean", passes.mean(0), ours["mean"]),
        ("variance", variance, ours["uncertainty_sd"] ** 2 + ours["risk_sd"] ** 2),
        ("log-likelihood", density, ours["log_likelihood"]),
    ):
        yield {
            "predictive": name,
            "paper's formula": theirs.mean(),
            "ours": found.mean(),
            "largest gap": np.abs(theirs - found).max(),
        }


def network(x: jax.Array, y: jax.Array | None = None) -> None:
    """We divide kept units by p, so our weights are p times theirs, and `prior_weight` is 1 / p."""
    w1 = numpyro.sample("w1", dist.Normal(0, 1 / LENGTH).expand((x.shape[1], WIDTH)).to_event())
    b = numpyro.sample("b", dist.Normal(0, 1 / (LENGTH * KEEP**0.5)).expand((WIDTH,)).to_event())
    w2 = numpyro.sample("w2", dist.Normal(0, 1 / LENGTH).expand((WIDTH,)).to_event())
    numpyro.sample("y", dist.Normal(drop(jnp.tanh(drop(x) @ w1 + b)) @ w2), obs=y)


def compute_gradient_error(tau: float, decay: float) -> float:
    """The relative difference between the gradients of the dropout loss and of our variational objective."""
    rng, model, key = np.random.default_rng(0), adapt(network, 3), jax.random.key(0)
    x, y, theirs = rng.normal(size=(ROWS, 3)), rng.normal(size=ROWS), rng.normal(size=model.size)
    masks = [
        uniform(k, (ROWS, n)) >= 1 - KEEP for k, n in zip(jax.random.split(key), (3, WIDTH), strict=True)
    ]

    def with_weight_decay(flat: Any) -> Any:
        m = model.split(flat)
        error = y - (masks[1] * jnp.tanh((masks[0] * x) @ m["w1"] + m["b"])) @ m["w2"]
        return (error**2).mean() / 2 + decay * (
            (m["w1"] ** 2).sum() + (m["w2"] ** 2).sum() + (m["b"] ** 2).sum() / KEEP
        )

    def variational(flat: Any) -> Any:
        weights = jnp.concatenate(
            [(a if name == "b" else KEEP * a).ravel() for name, a in model.split(flat).items()]
        )
        data = Data.of(x, y)._replace(scale=np.array([tau**-0.5]))
        return dropout_loss(model, weights, data, DropoutConfig(1 - KEEP, 1 / KEEP), key) / (ROWS * tau)

    a, b = jax.grad(with_weight_decay)(theirs), jax.grad(variational)(theirs)
    return float(jnp.linalg.norm(a - b) / jnp.linalg.norm(a))


def check_precision() -> Iterator[dict]:
    product = KEEP * LENGTH**2 / (2 * ROWS)
    for given, tau, decay in (
        ("τ", 0.1, product / 0.1),
        ("λ", product / 0.05, 0.05),
        ("both, at odds", 0.1, 2 * product / 0.1),
    ):
        yield {
            "given": given,
            "τ": tau,
            "λ": decay,
            "relative gap between the gradients": compute_gradient_error(tau, decay),
        }


def build_extrapolation_section(path: str) -> Iterator[str]:
    methods = {"dropout": "dropout:rate=0.1:noise=0.3:prior_weight=0.01:learning_rate=0.05:steps=32000"}
    series, rows, figures = pd.read_csv(path).tail(48), [], []
    last, year = series["time"].max(), 12 * series["time"].diff().mean()
    for activation in ("relu", "tanh"):
        model: dict[str, Any] = {"hidden": (128, 128), "activation": activation, "prior_scale": 3.0}
        run = compare(series, target="co2", methods=methods, out=f"runs/co2-{activation}", **model)
        years = np.array([-2, 1, 4, 16, 64])
        far = run.predict(pd.DataFrame({"time": last + year * years}))["uncertainty_sd"]
        fit = {"activation": activation, **run.scores.iloc[0][["rmse", "converged"]]}
        rows.append(fit | {f"year {n}": sd for n, sd in zip(years, far, strict=True)})
        figures.append(copy_figure(run, "bands", __file__, f"co2-{activation}").replace("Figure", activation))
    yield format_table(rows)
    yield f"Figures: {', '.join(figures)}."


def compare_widths() -> Iterator[dict]:
    for width in (2, 8, 32, 128, 512):
        run = compare(
            "gap", hidden=width, activation="tanh", methods="reference:ess=2000:seconds=40,gp:draws=4000"
        )
        scores = run.scores.iloc[1][
            ["uncertainty_error", "uncertainty_error_floor", "mean_error", "wasserstein"]
        ]
        yield {"width": width, "reference": run.record["reference"]["status"], **scores}


def build_sections(co2: str) -> Iterator[str]:
    yield "Its argument is the paper's CO2 series, as a CSV file with the columns `time` and `co2`."
    yield (
        "## The predictive mean, variance and log-likelihood\n\nClaim: all three follow from T stochastic "
        "passes and the precision τ. These are means over the test rows of the task `gap`, with τ = 25 and"
        " T = 1,000."
    )
    yield format_table(check_moments())
    yield (
        "## Weight decay, τ, and the variational objective\n\nClaim: when τ = p l² / (2Nλ), the dropout "
        "loss with weight decay λ has the variational objective's gradient. Here the keep probability p is"
        " 0.8, the length scale l is 0.5 and N is 40. Biases are never dropped, so their decay is λ / p. "
        "Precision is single."
    )
    yield format_table(check_precision())
    yield (
        "## Extrapolating CO2\n\nClaim: away from the data, dropout's uncertainty keeps growing with ReLU "
        "and stays bounded with tanh. The series is Mauna Loa's (Keeling et al. 2004) as Gal prepared it, "
        "with an sd of 1. Our network, two layers of 128 units at a drop rate of 0.1, is far smaller than "
        "theirs and cannot follow all 23 seasons, so it gets the last four years. The columns give the "
        "held-out RMSE, and the uncertainty at so many years after the last row."
    )
    yield from build_extrapolation_section(co2)
    yield (
        "## A widening network nears its Gaussian process\n\nClaim: a finite network approximates the "
        "process of its infinite limit. These are the scores of `gp` against each width's own posterior, "
        "on the task `gap`."
    )
    yield format_table(compare_widths())


if __name__ == "__main__":
    write_readme(
        __file__,
        "Gal and Ghahramani (2016): dropout as a Bayesian approximation",
        *build_sections(sys.argv[1]),
    )
