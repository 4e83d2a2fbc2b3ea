"""Run each agent on a bandit task, and summarize its regret."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import stats

from ppl_compare import progress
from ppl_compare.backend.device import is_double_precision
from ppl_compare.backend.random import generator
from ppl_compare.backend.threads import create_fit_executor, raise_if_interrupted
from ppl_compare.data.options import TableOptions
from ppl_compare.inference import registry
from ppl_compare.inference.base import Method
from ppl_compare.models.adapter import Data
from ppl_compare.scores.fidelity import Summary, compute_row_fidelity
from ppl_compare.scores.mixture import Mixture
from ppl_compare.store.formats import read_arrays
from ppl_compare.store.layout import Record
from ppl_compare.store.transaction import Transaction
from ppl_compare.studies.catalog import BANDITS, BanditOptions
from ppl_compare.studies.compare import create_job
from ppl_compare.studies.decisions.agents import Agent, Thompson, create_agent
from ppl_compare.studies.decisions.bandit_tasks import BanditTask, Episode, build_inputs, load_task
from ppl_compare.studies.failures import catch_failure, create_failure_error, report_failure
from ppl_compare.studies.problem import derive_key
from ppl_compare.studies.provenance import (
    decode_provenance,
    encode_with_provenance,
    get_provenance,
    get_recorded_provenance,
)
from ppl_compare.studies.tables import Study

REFERENCE = "reference:seconds=8"  # fitted once per method, to the rows that its first seed collected


def split_periods(steps: int, arms: int, every: int) -> list[np.ndarray]:
    """The steps between refits: two per arm at first, then periods that grow to `every`."""
    starts = [0, 2 * arms]
    while starts[-1] < steps:
        starts.append(starts[-1] + min(every, starts[-1] // 4))
    return np.split(np.arange(steps), starts[1:-1])


def run_episode(agent: Agent, episode: Episode, on_steps: Callable[[int], object]) -> tuple[np.ndarray, Data]:
    """The actions, (steps,), and the final buffer. The first period is round-robin."""
    step_count, arm_count = episode.means.shape
    actions, data = np.zeros(step_count, int), agent.task.create_buffer(step_count)
    for steps in split_periods(step_count, arm_count, agent.options.every):
        raise_if_interrupted()
        start, x = steps[0], build_inputs(episode.contexts[steps], arm_count)
        if start:
            agent.refit(data)
        scores = agent.score_arms(x) if start else np.eye(arm_count)[steps % arm_count]
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"A draw is not finite at step {start}.")
        actions[steps] = chosen = scores.argmax(1)
        data.x[steps], data.y[steps] = x[steps - start, chosen], episode.rewards[steps, chosen]
        data.weight[steps] = 1
        on_steps(len(steps))
    return actions, data


def run_episodes(agents: list[Agent], episodes: list[Episode]) -> list[tuple[np.ndarray, Data]]:
    """Run the episodes on threads, so that on an accelerator too, host work overlaps with refits."""
    is_double = is_double_precision()

    def run_seed(agent: Agent, episode: Episode) -> tuple[np.ndarray, Data]:
        with jax.enable_x64(is_double), progress.show_progress(None):
            return run_episode(agent, episode, bar.update)

    with (
        progress.create_bar(len(episodes) * len(episodes[0].means), "steps") as bar,
        create_fit_executor(is_always_concurrent=True) as executor,
    ):
        return list(executor.map(run_seed, agents, episodes))


def _compute_uncertainty_error(agent: Agent, data: Data, episode: Episode) -> float:
    """The agent's last draws against the reference on the same rows. NaN if the reference failed."""
    if type(agent) is not Thompson:
        return np.nan
    model = agent.task.model
    x = build_inputs(episode.contexts[:12], episode.means.shape[1]).reshape(-1, model.inputs)
    reference = registry.method(REFERENCE).fit(model, data._replace(monitor=x), derive_key(0, REFERENCE))
    if reference.details["status"] == "failed":
        return np.nan
    agent.refit(data)
    fits = agent.build_fit(400), reference
    rows, reference_rows = (
        Summary(Mixture.in_units(model.family, fit.predict(x)).parts).rowwise for fit in fits
    )
    return float(compute_row_fidelity(rows, reference_rows)["uncertainty_error"])


def _run_method(
    label: str,
    method: Method | None,
    task: BanditTask,
    episodes: list[Episode],
    options: BanditOptions,
    seed: int,
) -> dict:
    started_at, rngs = time.perf_counter(), generator(derive_key(seed, label)).spawn(len(episodes))
    agents = [create_agent(label, method, task, rng, options) for rng in rngs]
    with progress.label_progress(label):
        actions, buffers = zip(*run_episodes(agents, episodes), strict=True)
    seconds = time.perf_counter() - started_at
    error = np.nan if method is None else _compute_uncertainty_error(agents[0], buffers[0], episodes[0])
    return {"actions": np.array(actions), "seconds": seconds, "uncertainty_error": error}


def compute_regret(episodes: list[Episode], actions: np.ndarray) -> np.ndarray:
    """Cumulative regret from expected rewards, (seeds, steps)."""
    means = np.array([episode.means for episode in episodes], float)
    return (means.max(2) - np.take_along_axis(means, actions[..., None], 2)[..., 0]).cumsum(1)


def _summarize_regret(label: str, result: dict, episodes: list[Episode]) -> dict[str, str | float]:
    actions, optimal_arms = result["actions"], np.array([episode.means.argmax(1) for episode in episodes])
    regret, arms = compute_regret(episodes, actions), range(episodes[0].means.shape[1])
    seeds, steps = actions.shape
    midpoint = (steps - 1) // 2
    row: dict[str, str | float] = {"method": label, "seconds": float(result["seconds"])}
    late_rates = (regret[:, -1] - regret[:, midpoint]) / max(steps - 1 - midpoint, 1)
    for name, values in ("regret", regret[:, -1]), ("late_rate", late_rates):
        mean = values.mean()
        half_width = stats.t.ppf(0.975, seeds - 1) * stats.sem(values) if seeds > 1 else np.nan
        row |= {name: mean, f"{name}_low": max(mean - half_width, 0), f"{name}_high": mean + half_width}
    with np.errstate(all="ignore"):
        row["growth"] = np.log(regret[:, -1].mean() / regret[:, midpoint].mean()) / np.log(
            steps / (midpoint + 1)
        )
    # Locked: in the last fifth, some arm is optimal at least 5 times, and is selected under 5% as often.
    late_actions, optimal = actions[:, -max(steps // 5, 1) :], optimal_arms[:, -max(steps // 5, 1) :]
    is_neglected = [(optimal == a).sum(1) >= np.maximum(5, 20 * (late_actions == a).sum(1) + 1) for a in arms]
    row |= {
        "locked": np.any(is_neglected, axis=0).mean(),
        "uncertainty_error": float(result["uncertainty_error"]),
    }
    return row | {f"arm_{a}": (actions == a).mean() for a in arms}


def _read_result(path: Path) -> dict[str, np.ndarray]:
    return read_arrays(path, "actions", "seconds", "uncertainty_error")


def run_bandit(
    name: str,
    methods: Mapping[str, Method | None],
    options: BanditOptions,
    table: TableOptions,
    seed: int,
    output: Transaction,
    command: str | None,
) -> Study:
    """`methods` maps a baseline's name to None, and any other label to its method."""
    task = load_task(name, options.delta, table)
    job = create_job((task.identity or name, asdict(options), seed), methods)
    store = output.open_store("bandit", f"bandit-{Path(name).stem}", job)
    previous = store.read_record() if store else {}
    provenance = get_recorded_provenance(previous) or get_provenance()
    record: Record = {
        "task": name,
        "summary": BANDITS.get(name, "a table, with a reward of 1 for the right class"),
        "command": command,
        "options": asdict(options),
        "model": asdict(task.rewards),
        "seed": seed,
        "job": job,
        "failures": {},
        "provenance": {},
        **provenance,
    }
    study = Study("bandit", record, {}, store.directory if store else None)
    if not previous:
        study.save(store)
    episodes = [task.draw_episode((seed, index), options.steps) for index in range(options.seeds)]
    curves, rows = [], []
    for label, method in methods.items():
        if store and (result := store.get(label, _read_result)):
            record["provenance"][label] = decode_provenance(result, get_recorded_provenance(previous))
            progress.log_message(f"{label}: kept from the earlier run in {store.directory}")
        else:
            result, failure = catch_failure(_run_method, label, method, task, episodes, options, seed)
            if failure:
                record["failures"][label] = failure
                report_failure(label, failure)
            if result is None:
                continue
            if store:
                store.put(label, encode_with_provenance(result), ".npz")
            record["provenance"][label] = get_provenance()
            progress.log_message(f"{label}: {result['seconds']:.1f} s")
        seeds, steps = np.indices(result["actions"].shape).reshape(2, -1)
        regret = compute_regret(episodes, result["actions"]).ravel().round(6)
        curves.append(pd.DataFrame({"method": label, "seed": seeds, "step": steps + 1, "regret": regret}))
        rows.append(_summarize_regret(label, result, episodes))
    if not rows:
        raise create_failure_error("No method could play.", record["failures"])
    study.tables = {"regret": pd.concat(curves, ignore_index=True), "summary": pd.DataFrame(rows)}
    study.save(store)
    return study
