"""The reference's plan for its next round: pure functions of diagnostics and gradient counts."""

from typing import Literal, NamedTuple

import numpy as np

from ppl_compare.inference.sampling.convergence import CERTIFIED_ESS, MIN_DRAWS, MIN_POOLED_CHAINS

MAX_KEPT_DRAWS = 6000  # over all chains
MAX_DIVERGENCE_RATE = 0.007
MIN_TARGET_ACCEPTANCE = 0.82
RHAT_MARGIN = 0.008  # stricter than the certificate's 0.01, which offsets the repeated looks
ESS_PER_CHAIN = 100  # about what an R-hat of 1.01 needs, however many chains there are
MAX_CLUSTER_CHAINS = 32
MIN_SHEAR_WORK = 80_000  # rows times weights
# The cost of a leapfrog step, on a core and on an H100: a floor, and a term for each chain, row and weight.
CPU_STEP_SECONDS, CPU_WORK_SECONDS = 20e-6, 1e-10
ACCELERATOR_STEP_SECONDS, ACCELERATOR_WORK_SECONDS = 30e-6, 1.8e-12
# The shares of the gradient budget within which an unstable round is discarded, or a slowly mixing one.
UNSTABLE_BUDGET, SLOW_BUDGET, SLOW_BUDGET_OF_MANY_CHAINS = 0.3, 0.07, 0.15
SLOW_ESS = 25


class RoundSummary(NamedTuple):
    """The kept draws, with convergence estimated at a few inputs."""

    draw_count: int  # of each chain
    rhat: float
    usable_draws: float
    ess: float  # the smaller of the mean's ESS, at all monitored rows, and the noise level's
    divergence_rate: float
    acceptance_rate: float
    target_acceptance: float
    budget_fraction: float  # gradients so far, over `estimate_gradient_budget`
    is_drifting: bool = False
    chain_count: int = 4


class Plan(NamedTuple):
    # "adapt" discards the kept draws and repeats adaptation, "discard" drops their first third, and "check"
    # runs the full convergence check first.
    action: Literal["adapt", "discard", "check", "sample"]
    draw_count: int
    target_acceptance: float


def estimate_gradient_budget(seconds: float, work: int, chain_count: int, is_cpu: bool) -> float:
    """The gradients of all chains in `seconds`, on two nominal cores or a nominal GPU.

    `work` is rows times weights. Planning reads this and never the clock, so that a seed fixes the draws on a
    slow or busy machine too.
    """
    if is_cpu:
        return 2 * seconds / (CPU_STEP_SECONDS + CPU_WORK_SECONDS * work)
    return seconds / (ACCELERATOR_STEP_SECONDS / chain_count + ACCELERATOR_WORK_SECONDS * work)


def plan_cpu_chain_count(worker_thread_count: int) -> int:
    """Four chains, or on a cluster one for each thread."""
    return int(np.clip(worker_thread_count, 4, MAX_CLUSTER_CHAINS))


def plan_accelerator_chain_count(work: int, requested_ess: int) -> int:
    """The power of two that needs the least time, for a gradient of `work` rows times weights.

    The cost of a step is a fit to measurements, and not measured here, so that a seed fixes the draws.
    """
    counts = 2 ** np.arange(4, 9)
    step_seconds = ACCELERATOR_STEP_SECONDS + ACCELERATOR_WORK_SECONDS * work * counts
    return int(counts[np.argmin(step_seconds * np.maximum(requested_ess / counts, ESS_PER_CHAIN))])


def is_shear_worthwhile(work: int, chain_count: int, is_cpu: bool) -> bool:
    """Whether a third of the gradients repays the shear's fixed cost in each, and its compilation."""
    return (
        work >= MIN_SHEAR_WORK
        if is_cpu
        else ACCELERATOR_WORK_SECONDS * work * chain_count >= ACCELERATOR_STEP_SECONDS
    )


def plan_draw_count(summary: RoundSummary, required_ratio: float) -> int:
    """The further draws that make the run `required_ratio` times as long, within limits on its growth.

    A ratio that comes from R-hat is noisy, so a round stops short of a large one.
    """
    growth = min(1.05 * required_ratio, (1.25 * required_ratio) ** 0.6) - 1
    return int(summary.draw_count * np.clip(growth, 0.15, 3)) + 1


def compute_required_ratio(rhat: float, usable_draws: float, requested_ess: float) -> float:
    """How many times as long the run must be, if ESS grows and R-hat - 1 falls with its length."""
    return max(requested_ess / (usable_draws + 1), (rhat - 1) / RHAT_MARGIN)


def plan_next_round(summary: RoundSummary, requested_ess: float) -> Plan:
    target, is_diverging = summary.target_acceptance, summary.divergence_rate > MAX_DIVERGENCE_RATE
    adapted_target = min(0.5 + target / 2, 0.99) if is_diverging else target
    is_unstable = is_diverging or summary.acceptance_rate < target - 0.15
    if is_unstable and summary.budget_fraction < UNSTABLE_BUDGET:
        return Plan("adapt", summary.draw_count, adapted_target)
    has_many_chains = summary.chain_count >= MIN_POOLED_CHAINS
    is_slow = summary.ess < SLOW_ESS * summary.chain_count / 4
    if is_slow and summary.budget_fraction < (SLOW_BUDGET_OF_MANY_CHAINS if has_many_chains else SLOW_BUDGET):
        # Divergences of the transient may have raised the target, which costs up to half the step size.
        can_relax = (
            summary.divergence_rate < MAX_DIVERGENCE_RATE / 5 and 2 * target - 1 > MIN_TARGET_ACCEPTANCE
        )
        return Plan("adapt", 2 * summary.draw_count, 2 * target - 1 if can_relax else adapted_target)
    if summary.is_drifting:
        return Plan("discard", 2 * summary.draw_count // 3, target)
    ratio = compute_required_ratio(summary.rhat, summary.usable_draws, requested_ess)
    ratio = max(ratio, CERTIFIED_ESS / (summary.ess + 1))
    return Plan("check" if ratio <= 0.95 else "sample", plan_draw_count(summary, ratio), target)


def plan_thinning(kept_count: int, new_count: int, chain_count: int, requested_ess: int) -> tuple[int, int]:
    """How often to drop every other draw so that they fit in memory, and the new draws at that thinning."""
    # However many chains there are, halving must leave each enough draws for its diagnostics.
    limit, halvings = max(max(MAX_KEPT_DRAWS, 6 * requested_ess) // chain_count, 2 * MIN_DRAWS + 4), 0
    while kept_count + new_count > limit:
        kept_count, new_count, halvings = kept_count // 2, -(-new_count // 2), halvings + 1
    return halvings, new_count
