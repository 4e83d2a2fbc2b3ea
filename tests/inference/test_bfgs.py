"""BFGS against its textbook recursion and closed-form modes, and its cost on the accelerator path."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest

from ppl_compare import Data, Network, adapt
from ppl_compare.backend import batch
from ppl_compare.backend.device import force_accelerator_path
from ppl_compare.inference.long_tables import MIN_BLOCKED_ROWS
from ppl_compare.inference.optimization import lbfgs
from ppl_compare.inference.optimization.inverse_hessian import DenseEstimate, LimitedMemoryEstimate, Secant
from ppl_compare.inference.optimization.modes import find_modes
from ppl_compare.toolkit import Member, minimise

MODEL, DATA = adapt(Network(()), 1), Data.of(np.zeros((4, 1)), np.zeros(4))


def apply_bfgs_update(inverse_hessian, step, change):
    projection = np.eye(len(step)) - np.outer(step, change) / (step @ change)
    return projection @ inverse_hessian @ projection.T + np.outer(step, step) / (step @ change)


@pytest.mark.parametrize("memory", [None, 4])
def test_directions_follow_the_textbook_recursion(memory):
    hessian, gradient, zeros = np.diag([0.1, 0.3, 1, 2, 5, 9]), np.arange(6.0, 0, -1), np.zeros(6)
    expected, pairs = np.eye(6) / np.linalg.norm(gradient), []
    with jax.enable_x64(True):
        estimate = LimitedMemoryEstimate.create(6, memory) if memory else DenseEstimate.create(6)
        update, rejected = jax.jit(type(estimate).update), Secant(zeros, zeros, 0.0, 1.0)
        direction, estimate = update(estimate, rejected, gradient, True)
        for step_length in (1, 0.5, 1, 0.2, 1, 1, 0.7):
            step = -step_length * np.asarray(direction)
            change = hessian @ step
            pairs.append((step, change))
            if memory:
                expected = np.eye(6) * (step @ change) / (change @ change)
            else:
                expected *= max(1, step @ np.linalg.solve(expected, step) / (step @ change))
            for pair in pairs[1 - (memory or 2) :]:
                expected = apply_bfgs_update(expected, *pair)
            gradient, scale = gradient + change, (step @ change) ** -0.5
            for secant in (Secant(scale * step, scale * change, scale, float(step_length)), rejected):
                direction, estimate = update(estimate, secant, gradient, False)
                np.testing.assert_allclose(direction, expected @ gradient, atol=1e-9)


def rosenbrock_loss(model, params, data, member, key):
    return 100 * (params[1] - params[0] ** 2) ** 2 + (member - params[0]) ** 2


@pytest.mark.parametrize(("backend", "max_dense_size"), [(nullcontext, 0), (force_accelerator_path, 2)])
def test_members_stop_separately_at_their_own_minima(backend, max_dense_size, monkeypatch):
    # The first starts at its minimum. The others cross a region of negative curvature.
    starts, minima = np.array([[1.0, 1], [0, 5], [-9, 90]]), np.array([1.0, 2, 3])
    monkeypatch.setattr(lbfgs, "MAX_DENSE_SIZE", max_dense_size)
    monkeypatch.setattr(lbfgs, "MAX_CPU_STATE_SIZE", 1)  # groups of two
    monkeypatch.setattr(lbfgs, "get_cpu_count", lambda: 2)
    with backend():
        solution = minimise(rosenbrock_loss, MODEL, DATA, starts, minima, steps=2000, tolerance=1e-6)
    assert solution.converged.all() and solution.losses.shape == (3, len(solution.steps))
    assert solution.steps[-1] + 4 * lbfgs.WINDOW <= solution.gradient_count < 3 * solution.steps[-1]
    np.testing.assert_allclose(solution.params, np.column_stack([minima, minima**2]), rtol=1e-3)


def test_ill_conditioned_modes_with_unused_rows_match_the_closed_form():
    rng, row_count, input_count, sd = np.random.default_rng(0), MIN_BLOCKED_ROWS, 60, 0.05
    rotation = np.linalg.qr(rng.normal(size=(input_count, input_count)))[0]
    x = (rng.normal(size=(row_count, input_count)) * np.geomspace(0.01, 30, input_count)) @ rotation
    design = np.column_stack([x / input_count**0.5, np.ones(row_count)])
    y = rng.normal(design @ rng.normal(size=input_count + 1), sd)
    model, data = adapt(Network((), noise=sd), input_count), Data.of(x, y)._replace(scale=np.array([sd]))
    member = Member.plain(rng.poisson(size=row_count))._replace(jitter=rng.normal(size=row_count))
    solution = find_modes(model, data, model.starts(rng, 1, x), [member], steps=1000)
    weighted = design.T * member.weight / sd**2
    precision = weighted @ design + np.eye(input_count + 1)
    error = solution.params[0] - np.linalg.solve(precision, weighted @ (y + sd * member.jitter))
    assert solution.converged.all() and error @ precision @ error / 2 < lbfgs.TOLERANCE
    assert solution.gradient_count == pytest.approx(solution.steps[-1] * (member.weight > 0).mean())


def test_an_accelerator_compiles_two_batch_sizes_and_fetches_once_per_window(monkeypatch):
    trace_count, fetched_sizes, fetch = 0, [], batch._VectorizedBatch.fetch

    def counting_loss(*arguments):
        nonlocal trace_count
        trace_count += 1
        return rosenbrock_loss(*arguments)

    def record_fetch(self):
        fetched_sizes.append(sum(leaf.size for leaf in jax.tree.leaves(self.stacked)))
        return fetch(self)

    monkeypatch.setattr(batch._VectorizedBatch, "fetch", record_fetch)
    monkeypatch.setattr(lbfgs, "key_by_dependencies", lambda loss: loss)
    offsets = np.geomspace(0.01, 20, 40)  # members stop at several windows
    starts = np.column_stack([1 - offsets, (1 - offsets) ** 2])
    with force_accelerator_path():
        solution = minimise(counting_loss, MODEL, DATA, starts, np.ones(40), steps=2000, tolerance=1e-6)
    assert trace_count == 2 and len(fetched_sizes) == len(solution.steps)
    assert set(fetched_sizes) == {64 * 3, 8 * 3}  # two parameters and a loss per member
    np.testing.assert_allclose(solution.params, 1, atol=0.01)
