"""`predict` against NumPyro's Predictive, with 4,000 draws: python benchmarks/prediction.py [ROWS]

Both give each row's mean, uncertainty, risk and central 90% interval.
"""

import sys
import time

import numpy as np
from common import emit, in_fresh_process, made_table, problem

DRAWS = 4000


def measure(side: str, rows: str) -> None:
    import jax
    import numpyro
    from numpyro.infer import Predictive

    from ppl_compare import Fit
    from ppl_compare.studies.evaluation import predict

    posed, x = problem("friedman"), made_table("friedman", int(rows))[0]
    model, rng = posed.model, np.random.default_rng(0)
    weights = (rng.normal(size=model.size) + 0.05 * rng.normal(size=(DRAWS, model.size))).astype("f")
    started = time.perf_counter()
    if side == "ours":
        found = predict(posed, Fit.of(model, weights), x)["uncertainty_sd"].mean()
    else:

        def with_mean(x: jax.Array) -> None:
            with numpyro.handlers.trace() as sites:
                model.fn(x)
            numpyro.deterministic("f", sites["y"]["fn"].mean)

        latents = model.split(weights) | {"sigma": np.exp(weights[:, -1])}
        predictive = jax.jit(Predictive(with_mean, latents, return_sites=["f", "y"]))
        draws = jax.device_get(predictive(jax.random.key(0), posed.scaling.inputs(x)))
        blocks = (np.sort(block.T.copy()) for block in np.array_split(draws["y"], len(x) // 256 + 1, axis=1))
        np.vstack([block[:, [DRAWS // 20, -DRAWS // 20]] for block in blocks]), draws["f"].mean(0)
        found = draws["f"].std(0).mean() * posed.scaling.y_sd
    emit(seconds=time.perf_counter() - started, uncertainty=float(found))


def main(rows: str = "200000") -> None:
    print("side,seconds,peak_mb,mean_uncertainty,time_ratio,memory_ratio")
    runs = {side: in_fresh_process(__file__, side, rows) for side in ("ours", "numpyro")}
    for side, run in runs.items():
        ratios = (f"{run[name] / runs['ours'][name]:.1f}" for name in ("seconds", "peak_mb"))
        print(
            side,
            f"{run['seconds']:.1f}",
            f"{run['peak_mb']:.0f}",
            f"{run['uncertainty']:.4f}",
            *ratios,
            sep=",",
        )


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(*sys.argv[1:])
