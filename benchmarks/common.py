"""What the benchmarks share: their problems, and a fresh process for each measurement."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent
# Stated in full, so that a change of default does not change a benchmark.
MODEL = {"hidden": (50,), "activation": "tanh", "noise": "constant", "prior_scale": 1.0}


def made_table(name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Tables that played no part in tuning."""
    rng = np.random.default_rng(2027)
    if name == "friedman":
        x = rng.uniform(size=(rows, 10))
        mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
        return x, rng.normal(mean, 1.5)
    x = rng.normal(size=(rows, 6)) @ np.triu(np.ones((6, 6)))  # correlated, and two are skewed
    x[:, :2] = np.exp(0.6 * x[:, :2])
    return x, rng.normal(np.log(x[:, 0]) * np.tanh(x[:, 3]) + np.abs(x[:, 2] - x[:, 4]) / 2, 0.4)


def problem(table: str, rows: int = 700, **changes: Any) -> Any:
    """A benchmark table on its standard split 0, or a made one."""
    from ppl_compare.data.options import TableOptions
    from ppl_compare.studies.problem import create_problem

    model = changes if "model" in changes else MODEL | changes
    if table.startswith("uci:"):
        return create_problem(table, TableOptions(), model)
    x, y = made_table(table, rows)
    return create_problem(x, TableOptions(test_fraction=0.1), model, y=y)


def in_fresh_process(script: str, *arguments: Any, python: str = sys.executable) -> dict[str, Any]:
    """Run `script --one ARGUMENTS` with no compilation cache, and return the JSON on its last line."""
    command = [python, script, "--one", *map(str, arguments)]
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env)
    return json.loads(done.stdout.splitlines()[-1])


def emit(**found: Any) -> None:
    print(json.dumps(found | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
