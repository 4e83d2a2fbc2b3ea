"""Usable draws a second of the reference and its peers: python benchmarks/samplers.py [CASE ...]

Each sampler runs in a fresh process, and its time includes compilation, warm-up and prediction. The reference
is asked for as many usable draws as stock NumPyro got, and at least 400. Its figure is the median of 3 seeds.
"""

import sys
import time

import numpy as np
from common import ROOT, emit, in_fresh_process, problem

PEERS = ("stock", "blackjax_nuts", "tfp_nuts", "plain_hmc")
CASES = {
    "boston": ("uci:boston", {}, PEERS),
    "concrete": ("uci:concrete", {}, PEERS),
    "wine": ("uci:wine", {}, PEERS),
    "concrete-relu": ("uci:concrete", {"activation": "relu"}, PEERS),
    "user-model": (
        "uci:boston",
        {"model": f"{ROOT}/models/student_t.py:model", "standardize": True},
        PEERS[:1],
    ),
    "input-noise": ("uci:concrete", {"noise": "input"}, PEERS[:1]),
    "friedman": ("friedman", {}, PEERS[:1]),
    "skewed": ("skewed", {}, PEERS[:1]),
}


def measure(case: str, sampler: str, seed: str = "0", ess: str = "400") -> None:
    import jax

    if sampler == "stock":
        jax.config.update("jax_num_cpu_devices", 4)
    import sampler_peers
    from arviz_stats.base import array_stats

    import ppl_compare

    if sampler == "tfp_nuts":
        sampler_peers.tfp()
    table, changes, _ = CASES[case]
    posed, reference = problem(table, **changes), ppl_compare.method(f"reference:ess={ess}")
    data = posed.data._replace(monitor=posed.scaling.inputs(posed.dataset.test.x))
    model, status, started = posed.model, "", time.perf_counter()
    if sampler == "reference":
        fit = reference.fit(model, posed.data, jax.random.key(int(seed)))
        f, status = fit.predict(data.monitor).loc.reshape(*fit.shape, -1), fit.details["status"]
    else:
        f = getattr(sampler_peers, sampler)(model, data, int(seed))
    seconds, f = time.perf_counter() - started, np.moveaxis(f.astype(float), 2, 0)
    usable = np.quantile(np.minimum(array_stats.ess(f, method="bulk"), array_stats.ess(f, method="sd")), 0.1)
    moments = {"mean": f.mean((1, 2)), "sd": f.std((1, 2))}
    moments |= {f"{name}_se": array_stats.mcse(f, method=name) for name in ("mean", "sd")}
    rhat = np.quantile(array_stats.rhat(f), 0.95)
    emit(
        seconds=seconds,
        usable=usable,
        rhat=rhat,
        status=status,
        **{k: v.tolist() for k, v in moments.items()},
    )


def disagreement(a: dict, b: dict, moment: str) -> float:
    """The RMS difference in Monte Carlo standard errors: about 1 for two runs on the same posterior."""
    error = np.hypot(a[f"{moment}_se"], b[f"{moment}_se"])
    return float(np.sqrt(np.mean((np.subtract(a[moment], b[moment]) / error) ** 2)))


def main(cases: list[str]) -> None:
    print("case,sampler,seconds,usable_draws,a_second,reference_ratio,rhat_95,mean_z,sd_z,peak_mb,status")
    for case in cases or CASES:
        runs = {peer: in_fresh_process(__file__, case, peer) for peer in CASES[case][2]}
        ess = max(400, round(runs["stock"]["usable"]))
        seeds = [in_fresh_process(__file__, case, "reference", seed, ess) for seed in range(3)]
        ours = runs["reference"] = sorted(seeds, key=lambda run: run["usable"] / run["seconds"])[1]
        for name, run in runs.items():
            rate = run["usable"] / run["seconds"]
            print(
                f"{case},{name},{run['seconds']:.1f},{run['usable']:.0f},{rate:.1f},"
                f"{ours['usable'] / ours['seconds'] / rate:.1f},{run['rhat']:.3f},"
                f"{disagreement(run, ours, 'mean'):.2f},"
                f"{disagreement(run, ours, 'sd'):.2f},{run['peak_mb']:.0f},{run['status']}",
                flush=True,
            )


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:])
