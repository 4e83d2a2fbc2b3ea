"""The best-prediction study against bde, on standard split 0: python benchmarks/bde_peer.py BDE_PYTHON

bde pins an old BlackJAX, so BDE_PYTHON is the interpreter of an environment with sklearn-contrib-bde. It runs
at its README's settings, with a device for each core. Times are of whole processes, imports included.
"""

import os
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
from common import ROOT, emit, in_fresh_process, problem

STUDY = tomllib.loads((ROOT / "reports/best-prediction/study.toml").read_text())


def ours(table: str) -> None:
    import ppl_compare

    run = ppl_compare.compare(table, methods=STUDY["methods"], **STUDY["model"])
    emit(
        log_likelihood=run.scores["log_likelihood"][0],
        status=run.info(STUDY["methods"][0])["details"]["status"],
    )


def bde(path: str) -> None:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    from bde import BdeRegressor
    from bde.loss import GaussianNLL
    from scipy import special, stats

    data = np.load(path)
    training = {"epochs": 200, "validation_split": 0.15, "lr": 1e-3, "weight_decay": 1e-4, "patience": 10}
    sampling = {"warmup_steps": 5000, "n_samples": 2000, "n_thinning": 2}
    peer = BdeRegressor(
        hidden_layers=[16, 16], n_members=8, seed=0, loss=GaussianNLL(), **training, **sampling
    )
    peer.fit(x=data["x"], y=data["y"][:, None])
    raw = np.asarray(peer.predict(data["new_x"], raw=True), float).reshape(-1, len(data["new_y"]), 2)
    each = stats.norm(raw[..., 0], np.logaddexp(0, raw[..., 1]) + 1e-6).logpdf(data["new_y"])
    emit(log_likelihood=special.logsumexp(each, 0).mean() - np.log(len(raw) * data["unit"]), status="")


def main(python: str) -> None:
    print("table,side,seconds,log_likelihood,status")
    for table in STUDY["data"]:
        posed = problem(table)
        data, new_y = posed.data, posed.scaling.target(posed.dataset.test.y)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "split.npz"
            np.savez(path, x=data.x, y=data.y, new_x=data.monitor[: len(new_y)], new_y=new_y, unit=data.unit)
            for side, argument, interpreter in (("ours", table, sys.executable), ("bde", path, python)):
                started = time.perf_counter()
                found = in_fresh_process(__file__, side, argument, python=interpreter)
                seconds = time.perf_counter() - started
                print(
                    f"{table},{side},{seconds:.1f},{found['log_likelihood']:.2f},{found['status']}",
                    flush=True,
                )


if __name__ == "__main__":
    {"ours": ours, "bde": bde}[sys.argv[2]](sys.argv[3]) if sys.argv[1] == "--one" else main(sys.argv[1])
