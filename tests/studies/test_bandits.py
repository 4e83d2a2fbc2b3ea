import threading

import numpy as np
import pandas as pd
import pytest

from ppl_compare import Fit, bandit, load, method
from ppl_compare.backend import threads
from ppl_compare.backend.device import force_accelerator_path
from ppl_compare.data.options import TableOptions
from ppl_compare.studies.catalog import BanditOptions
from ppl_compare.studies.decisions.agents import create_agent
from ppl_compare.studies.decisions.bandit import compute_regret, run_episodes
from ppl_compare.studies.decisions.bandit_tasks import load_task


def get_final_regrets(result):
    table = result.tables["regret"]
    return table[table["step"] == table["step"].max()].pivot(index="seed", columns="method", values="regret")


def test_the_wheel_has_its_analytic_regrets():
    per_step = (
        get_final_regrets(bandit("wheel", methods="uniform", steps=2000, seeds=40, every=500))["uniform"]
        / 2000
    )
    assert per_step.mean() == pytest.approx(3.9625, abs=4 * per_step.sem())
    episode = load_task("wheel", 0.95, TableOptions()).draw_episode((0,), 10**6)
    safe = np.diff(compute_regret([episode], np.zeros((1, 10**6), int)))
    assert safe.mean() == pytest.approx(4.758, abs=4 * safe.std() / 1000)


@pytest.mark.slow
def test_fresh_randomized_prior_has_exact_thompson_samplings_regret():
    label = "randomized-prior:members=1"
    result = bandit(
        "linear", methods=["exact", label, "uniform"], steps=100, seeds=60, every=1, fresh=True, budget=60
    )
    table = get_final_regrets(result)
    gap = table[label] - table["exact"]
    assert abs(gap.mean()) < 3 * gap.sem() < 0.15 * table["exact"].mean()
    assert table["uniform"].mean() > 2 * table["exact"].mean()


def test_dropouts_regret_keeps_growing_where_a_posteriors_flattens(tmp_path):
    options = {
        "methods": "exact,randomized-prior,dropout:rate=0.5",
        "steps": 1000,
        "seeds": 6,
        "out": tmp_path,
    }
    late = bandit(**options).tables["summary"].set_index("method")
    assert (late.loc[["exact", "randomized-prior"], "late_rate_high"] < 0.02).all()
    assert late.loc["dropout:rate=0.5", "late_rate_low"] > 0.15
    assert (
        late.loc["dropout:rate=0.5", "uncertainty_error"]
        > 2
        > 0.4
        > late.loc["randomized-prior", "uncertainty_error"]
    )
    assert list(pd.read_csv(tmp_path / "regret.csv")) == ["method", "seed", "step", "regret"]
    again = bandit(**options).tables["summary"]  # the times show that nothing was played again
    assert list(again["seconds"]) == list(late["seconds"])
    assert (
        f"bandit arms --steps 1000 --seeds 6 --seed 0 --methods {options['methods']}" in load(tmp_path).report
    )


def test_sampling_the_total_predictive_keeps_playing_the_noisy_arm():
    result = bandit("noisy-arm", methods="exact,predictive", steps=400, seeds=8)
    exact, predictive = result.tables["summary"].itertuples()
    assert predictive.late_rate_low > exact.late_rate_high and predictive.arm_2 > exact.arm_2


def test_no_agent_sees_a_reward_that_it_did_not_earn():
    task, options = load_task("linear", 0.95, TableOptions()), BanditOptions(steps=100, seeds=1, every=5)

    def get_actions(episode):
        agent = create_agent("exact", None, task, np.random.default_rng(0), options)
        return run_episodes([agent], [episode])[0][0][None]

    episode = task.draw_episode((0,), 100)
    actions = get_actions(episode)
    hidden = np.where(np.eye(4, dtype=bool)[actions[0]], episode.rewards, np.nan)
    assert (get_actions(episode._replace(rewards=hidden, means=np.nan * episode.means)) == actions).all()
    assert (
        compute_regret([episode._replace(rewards=hidden)], actions) == compute_regret([episode], actions)
    ).all()


@pytest.mark.parametrize(
    ("task", "label"), [("bernoulli", "reference"), ("linear", "{}/inference/halves.py:Halves:members=4")]
)
def test_samplers_and_own_methods_play(task, label, root):
    result = bandit(task, methods=[label.format(root), "uniform"], steps=200, seeds=2, every=50)
    assert not result.record["failures"]
    assert np.less(*result.tables["summary"]["regret"])


def test_episodes_overlap_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(threads, "get_cpu_count", lambda: 2)
    task, barrier = load_task("arms", 0.95, TableOptions()), threading.Barrier(2, timeout=60)
    agents = [
        create_agent("uniform", None, task, np.random.default_rng(0), BanditOptions()) for _ in range(2)
    ]
    for agent in agents:
        agent.refit = lambda data: barrier.wait()  # raises unless the other episode is at a refit too
    with force_accelerator_path():
        results = run_episodes(agents, [task.draw_episode((0,), 20)] * 2)
    assert [data.weight.sum() for _, data in results] == [20, 20]


def create_refitted_agent(online_method):
    task = load_task("arms", 0.95, TableOptions())
    agent = create_agent("", online_method, task, np.random.default_rng(0), BanditOptions(budget=200))
    return agent, run_episodes([agent], [task.draw_episode((0,), 30)])[0][1]


def test_a_refit_applies_tau_and_draws():
    weak, strong = (
        create_refitted_agent(method(f"dropout:tau={tau}:draws=50"))[0].build_fit(400).predict(np.eye(4))
        for tau in (1e-6, 4)
    )
    assert strong.loc.shape == (50, 4)
    np.testing.assert_allclose(strong.scale, 0.5)
    # A noise sd of 1,000 leaves the prior's mode, 0. The arms' means are from 4.6 to 5.
    assert np.abs(weak.loc.mean(0)).max() < 0.5 and strong.loc.mean(0).min() > 4


def test_epochs_are_refused_by_name():
    failures = bandit(methods="uniform,dropout:epochs=5", steps=20, seeds=2).record["failures"]
    assert failures["dropout:epochs=5"]["status"] == "skipped"
    assert "`epochs`" in failures["dropout:epochs=5"]["reason"]


class Recorder:
    def init(self, model, data, key):
        return model, []

    def update(self, state, data, budget):
        return state[0], [*state[1], (len(data.y), data.weight.sum(), budget)]

    def build_fit(self, state, draw_count, rng):
        return Fit.of(state[0], rng.normal(size=(draw_count, state[0].size)))


def test_a_users_update_gets_its_own_state_a_fixed_shape_and_the_budget():
    calls = create_refitted_agent(Recorder())[0].state[1]
    assert calls == [(30, 8, 2000), *((30, row_count, 200) for row_count in (10, 12, 15, 18, 22, 27))]


class PointEstimate:
    fit_type, batch, learning_rate = Fit, 256, 0.02

    @staticmethod
    def loss(model, params, data, member, key):
        return -model.log_posterior(params, data)

    def start(self, model, data, rng):
        return np.zeros(model.size), None

    def draw(self, model, params, member, rng, count):
        return {"weights": params[None]}


def test_a_users_loss_continues_to_the_posterior_mode():
    agent, data = create_refitted_agent(PointEstimate())
    agent.refit(data)
    expected = data.y @ data.x / (data.x.sum(0) + 0.3**2 / 10**2)
    np.testing.assert_allclose(agent.build_fit(1).predict(np.eye(4)).loc[0], expected, atol=0.01)


def test_a_table_pays_for_the_right_class(tmp_path):
    x = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"x": x, "sign": np.where(x > 0, "up", "down")}).to_csv(tmp_path / "t.csv", index=False)
    table = get_final_regrets(
        bandit(tmp_path / "t.csv", target="sign", methods="greedy,uniform", steps=300, seeds=2)
    )
    assert (table["greedy"] < 40).all() and (abs(table["uniform"] - 150) < 4 * 300**0.5 / 2).all()
