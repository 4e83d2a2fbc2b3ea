"""The reference on the five small tables: python benchmarks/certification.py [SECONDS [MODEL ...]]

With no MODEL it runs the candidates for the default model. `benchmark` is the benchmark posterior.
"""

import sys
import time

from common import problem

TABLES = ("boston", "concrete", "wine", "yacht", "energy")
CANDIDATES = {
    "benchmark": {},
    "width-20": {"hidden": (20,)},
    "two-layers": {"hidden": (16, 16)},
    "gelu": {"activation": "gelu"},
    "relu": {"activation": "relu"},
    "prior-2": {"prior_scale": 2.0},
    "input-noise": {"noise": "input"},
}


def main(seconds: str = "20", *models: str) -> None:
    import ppl_compare
    from ppl_compare.studies.evaluation import evaluate
    from ppl_compare.studies.trees import get_info, get_table

    print("model,table,status,seconds,rhat_95,usable_draws,divergences,log_likelihood")
    for name in models or CANDIDATES:
        for table in TABLES:
            posed, started = problem(f"uci:{table}", **CANDIDATES[name]), time.perf_counter()
            tree = evaluate(
                posed, ppl_compare.method(f"reference:seconds={seconds}"), "reference", 0, lean=True
            )
            found, score = get_info(tree)["details"], get_table(tree, "test_rows")["log_likelihood"].mean()
            figures = (
                time.perf_counter() - started,
                found["rhat_95"],
                found["usable_draws"],
                found["divergences"],
                score,
            )
            print(
                name, table, found["status"], *(f"{float(v or 0):.4g}" for v in figures), sep=",", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
