"""The optimised methods against their peers, at equal loss: python benchmarks/methods.py [TABLE ...]

Ours runs at its defaults and finds its own stopping point. A peer gets the best of three learning rates, and
the fewest steps, by doubling, that come as close to our loss as our own stopping rule does. Only that last
run is timed. Each timing is the median of three fresh processes: `cold` includes compilation, and `warm` is a
second fit. The noise level is given to all but `vi`, so that no side pays for a pilot.
"""

import sys
import time
from typing import TYPE_CHECKING

import numpy as np
from common import emit, in_fresh_process, problem

if TYPE_CHECKING:
    from ppl_compare import Data, Model

NOISE = 0.3
JOBS = {
    "vi": ("vi", ("numpyro_svi",)),
    "dropout": ("dropout:rate=0.05", ("torch_dropout",)),
    "ensemble": ("ensemble:members=40", ("torch_func", "optax_vmap")),
}


def compute_loss(job: str, model: Model, data: Data, weights: np.ndarray) -> float:
    """The job's objective in nats, by one estimator for all sides."""
    import jax

    from ppl_compare.inference.methods.dropout import DropoutConfig, dropout_loss

    if job == "dropout":
        keys = jax.random.split(jax.random.key(0), 1000)
        return float(
            jax.lax.map(
                lambda key: dropout_loss(model, weights[0], data, DropoutConfig(0.05, 1), key), keys
            ).mean()
        )
    if job == "vi":  # the same random numbers on both sides; moments of 1,000 draws cost each about 0.7 nats
        sd, noise = weights.std(0), np.random.default_rng(1).normal(size=(2000, model.size))
        return compute_loss("ensemble", model, data, weights.mean(0) + sd * noise) - float(np.log(sd).sum())
    return -float(jax.lax.map(lambda w: model.log_posterior(w, data), weights).mean())


def measure(table: str, job: str, side: str, *settings: str) -> None:
    import jax
    import method_peers

    import ppl_compare

    if side.startswith("torch"):
        import torch._dynamo  # noqa: F401 (optimisers load it; imports are timed on neither side)
    benchmark_problem = problem(table, rows=1111)
    model, data = (
        benchmark_problem.model,
        benchmark_problem.data._replace(scale=None if job == "vi" else np.array([NOISE])),
    )
    method = ppl_compare.method(JOBS[job][0] + f":noise={NOISE * data.unit}" * (job != "vi"))
    peer = getattr(method_peers, side, None)

    def run() -> np.ndarray:
        if peer:
            return peer(model, data, int(settings[0]), float(settings[1]))
        fit = method.fit(model, benchmark_problem.data, jax.random.key(0))
        fit.predict(data.monitor)
        return fit.draws["weights"][0]

    if len(settings) == 1:  # the search for a peer's best settings
        rates, target = (0.02, 0.06, 0.2), float(settings[0]) + 0.5 + 0.002 * len(data.y)
        for steps in 500 * 2 ** np.arange(7 if side.startswith("torch") else 9):
            losses = [compute_loss(job, model, data, peer(model, data, int(steps), rate)) for rate in rates]
            rates = [rates[i] for i in np.argsort(losses)[: 1 if steps >= 2000 else 3]]
            if min(losses) <= target:
                break
        return emit(steps=int(steps), rate=rates[0])
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        weights = run()
        seconds.append(time.perf_counter() - started)
    return emit(cold=seconds[0], warm=seconds[1], loss=compute_loss(job, model, data, weights))


def measure_median(*arguments: object) -> dict[str, float]:
    runs = [in_fresh_process(__file__, *arguments) for _ in range(3)]
    return {name: float(np.median([run[name] for run in runs])) for name in runs[0]}


def main(tables: list[str]) -> None:
    print("table,job,side,steps,loss,cold,warm,cold_ratio,warm_ratio")
    for table in tables or ("uci:boston", "friedman"):
        for job, (_, peers) in JOBS.items():
            ours = measure_median(table, job, "ours")
            runs = {"ours": ours | {"steps": ""}}
            for peer in peers:
                best = in_fresh_process(__file__, table, job, peer, ours["loss"])
                runs[peer] = best | measure_median(table, job, peer, best["steps"], best["rate"])
            for side, run in runs.items():
                figures = run["loss"], run["cold"], run["warm"], *(run[k] / ours[k] for k in ("cold", "warm"))
                print(table, job, side, run["steps"], *(f"{v:.2f}" for v in figures), sep=",", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:])
