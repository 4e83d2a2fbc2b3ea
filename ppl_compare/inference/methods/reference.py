"""The reference: self-tuning HMC with persistent momentum, run until its predictions are certified."""

import math
import time
from dataclasses import dataclass

import jax

from ppl_compare import progress
from ppl_compare.backend.cluster import get_worker_thread_count
from ppl_compare.backend.device import is_cpu_backend
from ppl_compare.backend.random import generator
from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling import adaptation, planning, rounds
from ppl_compare.inference.sampling.checkpoint import (
    VERSION,
    Checkpoint,
    SamplerState,
    decode_state,
    encode_state,
)
from ppl_compare.inference.sampling.convergence import ConvergenceReport, check_fit
from ppl_compare.inference.sampling.kernels import persistent_hmc
from ppl_compare.inference.sampling.loop import Chains, Draws
from ppl_compare.inference.sampling.shear import create_shear
from ppl_compare.inference.sampling.streaming import StreamingSampler
from ppl_compare.inference.settings import Settings, option
from ppl_compare.models.adapter import Data, Model

FIRST_ROUND_DRAWS = 100
CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True)
class Reference(Settings, StreamingSampler):
    ess: int = option(400, "usable draws to reach", high=1e6)
    seconds: float = option(300.0, "when to stop, certified or not; a continued run counts its earlier time")
    chains: int | None = option(None, "default: 4 on a CPU; on a GPU or a cluster, as many as pay", 1, 1025)
    step_size: float | None = option(None, "overrides the tuned step")

    kernel = staticmethod(persistent_hmc)

    def finish_adaptation(self, chains: Chains, width: float, iterations: int) -> Chains:
        # A wide posterior is crossed by keeping momentum, while a near-Gaussian one needs new energy more.
        chains = chains.with_parameters(momentum_refresh=max(0.2, 0.8 / width**2))
        chains = adaptation.adapt_step_size(
            chains, width * (0.7 if chains.model.has_nonsmooth_activation else 1), iterations
        )
        return chains.with_step_size(self.step_size) if self.step_size else chains

    def _warm_up(self, model: Model, data: Data, key: jax.Array) -> Chains:
        work, shear = len(data.y) * model.size, None
        chain_count = self.chains or (
            planning.plan_cpu_chain_count(get_worker_thread_count())
            if is_cpu_backend()
            else planning.plan_accelerator_chain_count(work, self.ess)
        )
        if planning.is_shear_worthwhile(work, chain_count, is_cpu_backend()):
            shear = create_shear(model, data.x, generator(key).spawn(1)[0])
        # At a ReLU's kink the energy error grows along a trajectory and falls slowly with the step size, so
        # both the acceptance rate and the length are lower.
        target = 0.83 if model.has_nonsmooth_activation else 0.9
        chains = Chains.start(
            self.kernel, model, data, key, chain_count, self.seconds, shear, target_acceptance=target
        )
        return self.finish_adaptation(*adaptation.warm_up(chains), 40)

    def _repeat_adaptation(self, chains: Chains, draws: Draws, thin: int) -> Chains:
        chains, width = adaptation.adapt_mass_matrix(chains, draws)
        if adaptation.needs_double_precision(chains):
            chains, _ = chains.restart(is_double=True)
        return self.finish_adaptation(chains, width, 40 + draws.length * thin // 5)

    def _end_round(
        self, state: SamplerState, draws: Draws, data: Data
    ) -> tuple[SamplerState, ConvergenceReport | None]:
        """The state for the next round, or the same state with the report that certifies it."""
        chains = state.chains
        work = len(chains.data.y) * chains.model.size
        budget = planning.estimate_gradient_budget(self.seconds, work, chains.count, is_cpu_backend())
        summary = rounds.summarize_round(chains, draws, data, budget)
        plan = planning.plan_next_round(summary, self.ess)
        if plan.action == "check":
            report = check_fit(chains.build_fit(draws), data)
            if report.status == "certified" and report.usable_draws >= self.ess:
                return state, report
            ratio = planning.compute_required_ratio(report.rhat_95, report.usable_draws, self.ess)
            plan = plan._replace(draw_count=planning.plan_draw_count(summary, ratio))
        elif plan.action == "adapt":
            chains = chains.with_parameters(target_acceptance=plan.target_acceptance)
            state = state._replace(chains=self._repeat_adaptation(chains, draws, state.thin), kept=None)
        elif plan.action == "discard":
            state = state._replace(kept=rounds.discard_draws(draws, draws.length // 3))
        return rounds.start_round(state, plan.draw_count, self.ess), None

    def fit(self, model: Model, data: Data, key: jax.Array, checkpoint: Checkpoint | None = None) -> Fit:
        """Sample until certified. With a `checkpoint`, continue from its state and keep it up to date."""
        saved_at = started = time.perf_counter()
        stored, earlier_seconds, report = checkpoint and checkpoint.load(), 0.0, None
        if stored and stored["version"] == VERSION:
            earlier_seconds = float(stored["seconds"])
            progress.log_message(f"Continuing the reference's chains from {earlier_seconds:.0f} s.")
            state = decode_state(
                stored, Chains.start(self.kernel, model, data, key, 1, self.seconds - earlier_seconds)
            )
        else:
            chains = self._warm_up(model, data, key)
            state = rounds.start_round(SamplerState(chains, None, 1, 0), FIRST_ROUND_DRAWS, self.ess)
        while report is None:
            if state.kept and state.chains.is_past_deadline:
                report = check_fit(state.chains.build_fit(state.kept), data)
            elif state.kept and not state.pending_count:
                state, report = self._end_round(state, state.kept, data)
            else:
                state = rounds.extend_draws(state, CHECKPOINT_SECONDS if checkpoint else math.inf)
            if checkpoint and (report or time.perf_counter() - saved_at >= CHECKPOINT_SECONDS):
                saved_at = time.perf_counter()
                checkpoint.save(encode_state(state, earlier_seconds + saved_at - started))
        chains, draws, thin, _ = state
        assert draws is not None
        details = {
            "steps": chains.parameters.step_count,
            "refresh": chains.parameters.momentum_refresh,
            "thin": thin,
            "is_sheared": chains.shear is not None,
        }
        if earlier_seconds:
            details |= dict.fromkeys(
                ("continued_from_seconds", "reused_seconds", "reused_warm_seconds"), earlier_seconds
            )
        return chains.build_fit(draws, details | report.details())
