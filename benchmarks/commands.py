"""Whole commands, imports and report included: python benchmarks/commands.py [runs] [sweep] [probe] [sizes]

`cold` has an empty compilation cache, and `warm` is the same command again, into a new folder.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import in_fresh_process, made_table

from ppl_compare.inference.registry import DEFAULT

MODEL = "--hidden 50 --activation tanh --noise constant --prior-scale 1"


def timed(name: str, words: str, cache: str, against: float | None = None) -> float:
    started, env = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": str(Path(cache).resolve())}
    command = [sys.executable, "-m", "ppl_compare", *words.split()]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status and name != "a mistyped option":
        raise RuntimeError(f"{words} failed")
    if name:
        print(
            f"{name},{seconds:.2f},{usage.ru_maxrss // 1024},{f'{against / seconds:.1f}' if against else ''}",
            flush=True,
        )
    return seconds


def runs() -> None:
    for name, words in (
        ("--help", "--help"),
        ("list", "list"),
        ("a mistyped option", "run --methods vi:rnak=1"),
    ):
        timed(name, words, "empty")
    for turn in range(3):
        started = time.perf_counter()
        in_fresh_process(str(Path(__file__).with_name("samplers.py")), "boston", "stock")
        stock = time.perf_counter() - started
        print(f"stock NumPyro's NUTS on boston,{stock:.2f},,")
        for state in ("cold", "warm"):
            timed(f"boston {state}", f"run uci:boston {MODEL} --out b{turn}-{state}", f"b{turn}", stock)
            timed(f"the default run {state}", f"run --out d{turn}-{state}", f"d{turn}")


def sweep() -> None:
    methods = DEFAULT[1:]
    model = '[model]\nhidden = [50]\nactivation = "tanh"\nnoise = "constant"\nprior_scale = 1'
    Path("study.toml").write_text(
        f'data = ["uci:boston"]\nsplits = 20\nmethods = {json.dumps(methods)}\n{model}'
    )
    words = f"run uci:boston {MODEL} --methods {','.join(methods)} --split standard:"
    separate = sum(timed("", f"{words}{split}", "separate") for split in range(20))
    print(f"20 run commands,{separate:.2f},,")
    timed("a sweep of the same 20 splits", "sweep study.toml", "sweep", separate)
    timed("the sweep again", "sweep study.toml", "sweep")


def probe() -> None:
    timed("all probes", "probe", "probe")


def sizes() -> None:
    """Each command that takes a table, on Friedman's. The methods are those that are quick at any size."""
    for rows in (100, 1000, 45_000):
        x, y = made_table("friedman", rows)
        table = pd.DataFrame(x).add_prefix("x")
        table.assign(y=y).to_csv("t.csv", index=False)
        table.assign(y=y > 14).to_csv("classes.csv", index=False)
        Path("t.toml").write_text('data = [{path = "t.csv", target = "y"}]\nmethods = ["vi"]\nsplits = 4')
        for words in (
            f"run t.csv --target y --methods vi,dropout,map --out run-{rows}",
            f"predict run-{rows} t.csv",
            f"report run-{rows}",
            "sweep t.toml",
            "bandit classes.csv --target y --methods greedy --steps 500 --seeds 4",
        ):
            timed(f"{words.split()[0]} on {rows} rows", words, "sizes")


if __name__ == "__main__":
    print("command,seconds,peak_mb,speed_ratio")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for job in (runs, sweep, probe, sizes):
            if job.__name__ in sys.argv or len(sys.argv) == 1:
                job()
