"""The optimisation loop's minibatches, and how far its stopping rule lets it go."""

import jax
import numpy as np
import optax
import pytest
from scipy import special, stats

from ppl_compare import Data, Network, adapt, method
from ppl_compare.data.options import TableOptions
from ppl_compare.inference.methods.dropout import DropoutConfig, dropout_loss
from ppl_compare.inference.optimization import pilot
from ppl_compare.inference.optimization.loop import minibatch
from ppl_compare.studies.problem import create_problem
from ppl_compare.toolkit import Annealing, hold_noise, keys


@pytest.mark.parametrize("used_row_count", [5, 50])
def test_a_minibatch_of_a_buffer_has_unbiased_sums(used_row_count):
    y = np.arange(100.0)
    data = jax.device_put(Data.of(y[:, None], y)._replace(weight=1.0 * (y < used_row_count)))
    batches = jax.vmap(lambda key: minibatch(data, key, 8, used_row_count))(
        jax.random.split(jax.random.key(0), 2000)
    )
    sums = np.asarray(batches.weight * batches.y, float).sum(1)
    assert sums.mean() == pytest.approx(y[:used_row_count].sum(), abs=4 * sums.std() / len(sums) ** 0.5)


MODEL, DATA = adapt(Network(()), 1), Data.of(np.zeros((4, 1)), np.zeros(4))


def quadratic_loss(model, params, data, member, key):
    return ((params - member) ** 2).sum() / 2


def test_any_optax_transformation_follows_the_cosine_schedule():
    tasks = [np.zeros(MODEL.size)], [np.ones(())], np.zeros((1, 2), np.uint32)
    training = Annealing(
        quadratic_loss, MODEL, DATA, tasks, 0.1, 4, max_step_scale=0.5, optimizer=optax.sgd(1.0)
    )
    training.cycle(20)
    rates = 0.5 * 0.1 * (1 + np.cos(np.pi * np.arange(20) / 20)) / 2
    np.testing.assert_allclose(training.params, 1 - np.prod(1 - rates), rtol=1e-5)


def test_concrete_dropout_predicts_with_the_relaxed_mask():
    rate, params = 0.2, np.append(np.zeros(MODEL.size), special.logit(0.2))
    mask = method("concrete-dropout").draw(MODEL, params, None, np.random.default_rng(0), 20_000)["mask"]
    # The Concrete distribution at temperature 0.1: P(dropped <= z) = expit(0.1 logit(z) - logit(rate))
    for level in (0.001, 0.5, 0.999):
        count = np.sum(1 - mask * (1 - rate) <= level)
        expected = special.expit(0.1 * special.logit(level) - special.logit(rate))
        assert stats.binomtest(count, mask.size, expected).pvalue > 0.001


def test_vi_counts_the_gradients_of_its_minibatches_in_units_of_the_table():
    rng = np.random.default_rng(0)
    data = Data.of(rng.normal(size=(512, 100)), rng.normal(size=512))
    fit = method("vi:steps=100").fit(adapt(Network(()), 100), data, jax.random.key(0))
    # Two evaluations on 256 of the rows, for each step and for two estimates of the loss.
    assert fit.details["gradients"] == (100 + 2 * 16**2) * 2 * 256 / 512


def test_a_pilot_is_shared_within_a_problem_and_only_there(monkeypatch):
    calls = []
    monkeypatch.setattr(
        pilot,
        "_fit_pilot",
        lambda model, data: (
            calls.append(1) or pilot.NoiseEstimate(0.0, np.ones(()), np.zeros(model.size), 0.0)
        ),
    )
    first, second = (create_problem("linear-small", TableOptions(), {"noise": "constant"}) for _ in range(2))
    counts = []
    for data in (first.data, first.data, first.data._replace(y=-first.data.y), second.data):
        hold_noise(first.model, data)
        counts.append(len(calls))
    assert counts == [1, 1, 2, 3]


def test_dropout_stops_near_the_loss_of_a_long_slow_run(shared_data, monkeypatch):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(shared_data / "upstream"))
    problem, choice = (
        create_problem("uci:boston", TableOptions(), {"noise": "constant"}),
        DropoutConfig(np.float64(0.05), np.float64(1)),
    )
    model, data, rng = problem.model, problem.data._replace(scale=np.array([0.3])), np.random.default_rng(0)
    slow = Annealing(
        dropout_loss, model, data, (model.starts(rng, 1, data.x), [choice], keys(rng, 1)), 0.02, 256
    )
    slow.cycle(64_000)
    fit = method(f"dropout:rate=0.05:noise={0.3 * data.unit}").fit(model, problem.data, jax.random.key(0))
    masks = jax.random.split(jax.random.key(0), 500)
    found, least = (
        jax.lax.map(lambda key, w=w: dropout_loss(model, w, data, choice, key), masks).mean()
        for w in (fit.draws["weights"][0, 0], slow.params[0])
    )
    assert found < least + 4  # nats. The loss at the optima of separate starts has an sd of about 1.
