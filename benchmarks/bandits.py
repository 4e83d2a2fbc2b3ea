"""The bandit against a plain Python loop over seeds and steps: python benchmarks/bandits.py [TASK]

Both play 2,000 steps by 20 seeds, with the same compiled update, schedule and budget. The plain loop updates
one seed at a time and asks for a draw at each step. It is timed on two seeds, and scaled to twenty.
"""

import resource
import sys
import time

import numpy as np

from ppl_compare import method
from ppl_compare.data.options import TableOptions
from ppl_compare.studies.catalog import BanditOptions
from ppl_compare.studies.decisions.agents import create_agent
from ppl_compare.studies.decisions.bandit import run_episodes, split_periods
from ppl_compare.studies.decisions.bandit_tasks import build_inputs, load_task

OPTIONS = BanditOptions(steps=2000, seeds=20, every=20, budget=400)


def main(name: str = "arms") -> None:
    task, steps = load_task(name, 0.95, TableOptions()), OPTIONS.steps
    episodes, arms = [task.draw_episode((0, seed), steps) for seed in range(OPTIONS.seeds)], task.rewards.arms

    refits = {period[0] for period in split_periods(steps, arms, OPTIONS.every)[1:]}
    print("task,method,seconds,plain_seconds,ratio,peak_mb")
    for label in ("randomized-prior", "vi", "dropout:rate=0.5"):
        started, rngs = time.perf_counter(), np.random.default_rng(0).spawn(len(episodes))
        run_episodes([create_agent(label, method(label), task, rng, OPTIONS) for rng in rngs], episodes)
        ours = time.perf_counter() - started
        for episode, rng in zip(episodes[:2], rngs, strict=False):
            agent, data = create_agent(label, method(label), task, rng, OPTIONS), task.create_buffer(steps)
            for step, x in enumerate(build_inputs(episode.contexts, arms)):
                if step in refits:
                    agent.refit(data)
                arm = agent.score_arms(x[None]).argmax() if step >= min(refits) else step % arms
                data.x[step], data.y[step], data.weight[step] = x[arm], episode.rewards[step, arm], 1
        plain = (time.perf_counter() - started - ours) * len(episodes) / 2
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{name},{label},{ours:.1f},{plain:.1f},{plain / ours:.1f},{peak}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
