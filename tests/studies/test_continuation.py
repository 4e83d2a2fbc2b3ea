"""A reference continues its chains with a larger budget, after an interruption, and on a cluster."""

import re
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from ppl_compare import Data, Network, UserError, adapt, compare, load, method
from ppl_compare.inference.methods import reference
from ppl_compare.inference.sampling import loop, planning


class MemoryCheckpoint:
    def __init__(self, *states):
        self.states = list(states)

    def load(self):
        return self.states[-1] if self.states else None

    def save(self, arrays):
        self.states.append(arrays)


def get_function_draws(run, label):
    return run.fits[label]["posterior"]["f"].to_numpy()


def test_interrupted_run_ends_with_the_draws_of_an_uninterrupted_one(monkeypatch):
    monkeypatch.setattr(planning, "MIN_SHEAR_WORK", 0)
    monkeypatch.setattr(reference, "CHECKPOINT_SECONDS", 0.0)  # a state after every chunk
    x = np.random.default_rng(0).normal(size=(20, 3))
    arguments = (
        adapt(Network((10,), noise=0.5), 3),
        Data.of(x, np.sin(x[:, 0]) + x[:, 1] ** 2, x[:4]),
        jax.random.key(0),
    )
    checkpoint = MemoryCheckpoint()
    expected = method("reference").fit(*arguments, checkpoint)
    assert expected.details["is_sheared"]
    state = next(state for state in checkpoint.states if state["pending_count"] and "weights" in state)
    actual = method("reference").fit(*arguments, MemoryCheckpoint(state))
    np.testing.assert_array_equal(actual.draws["weights"], expected.draws["weights"])
    assert actual.details["gradients"] == expected.details["gradients"]


def test_larger_budget_continues_the_stored_chains(table, tmp_path):
    options = {"target": "y", "hidden": 0, "noise": "constant", "out": tmp_path / "run"}
    first = compare(table, methods="reference", **options)
    with pytest.raises(UserError, match="holds other results"):
        compare(table, methods="reference:chains=6", **options)
    compare(table, methods="reference:ess=1500", **options)
    second = load(tmp_path / "run")
    assert list(second.fits) == ["reference:ess=1500"]
    assert second.record["reference"]["usable_draws"] >= 1500
    earlier = get_function_draws(first, "reference")
    np.testing.assert_array_equal(
        get_function_draws(second, "reference:ess=1500")[:, : earlier.shape[1]], earlier
    )
    assert sorted(path.name for path in (tmp_path / "run/fits").iterdir()) == [
        "reference.nc",
        "sampler-state.npz",
    ]

    # Without the state the chains start again, so the longer fit must not be replaced.
    (tmp_path / "run/fits/sampler-state.npz").write_bytes(b"damaged")
    assert set(compare(table, methods="reference", **options).fits) == {"reference", "reference:ess=1500"}


@pytest.mark.slow
def test_cluster_gives_the_local_draws_though_a_worker_is_killed(
    table, tmp_path, start_cluster, root, monkeypatch
):
    address, _, workers = start_cluster(2)
    options = {"target": "y", "model": f"{root}/models/student_t.py:model", "methods": "reference,laplace"}
    expected, run, call_count = compare(table, **options), loop.Chains.run, iter(range(10**6))

    def kill_and_run(*arguments, **keywords):
        if next(call_count) == 12:
            workers[0].kill()
        return run(*arguments, **keywords)

    monkeypatch.setattr(loop.Chains, "run", kill_and_run)
    with ThreadPoolExecutor(1) as pool:
        actual = pool.submit(compare, table, cluster=address, **options).result(timeout=600)
    assert workers[0].poll() is not None
    for label in ("reference", "laplace"):
        np.testing.assert_allclose(
            get_function_draws(actual, label), get_function_draws(expected, label), rtol=1e-5, atol=1e-6
        )


def test_the_reports_advice_continues_the_run(table, cli):
    words = "run", table, "--target", "y", "--hidden", 0, "--noise", "constant", "--methods"
    _, output = cli(*words, "reference:seconds=0.001:chains=3,map")
    methods = re.search(r"--methods (\S+)\.", " ".join(output.split()))[1]
    assert methods == "reference:chains=3:seconds=60,map"
    status, output = cli(*words, methods)
    assert status == 0 and "Continuing the reference's chains" in output and "map: kept" in output
    assert load("runs/table").record["reference"]["status"] == "certified"
