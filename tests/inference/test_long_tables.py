"""The shortcuts for long tables must give the plain answers."""

import jax
import numpy as np
import pytest

from ppl_compare import Data, Network, adapt
from ppl_compare.inference import long_tables


@pytest.mark.parametrize("classes", [None, 3])
@pytest.mark.parametrize("used_row_count", [700, long_tables.MIN_BLOCKED_ROWS + 77])
def test_blocks_of_rows_give_the_plain_value_and_gradient(classes, used_row_count):
    rng, rows = np.random.default_rng(0), long_tables.MIN_BLOCKED_ROWS + 77
    model = adapt(Network((5,), classes=classes), 2)
    data = Data.of(rng.normal(size=(rows, 2)), rng.integers(3, size=rows))._replace(
        weight=rng.poisson(size=rows) * 1.0 * (np.arange(rows) < used_row_count),
        scale=None if classes else rng.uniform(0.5, 2, rows),
    )
    weights = rng.normal(size=model.size)
    with jax.enable_x64(True):
        plain = jax.value_and_grad(lambda w: model.log_likelihood(w, data).sum())(weights)
        found = jax.value_and_grad(lambda w: long_tables.sum_log_likelihood(model, w, data))(weights)
    for a, b in zip(found, plain, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)


def test_a_loss_that_learns_the_noise_gets_its_gradient():
    rng, model = np.random.default_rng(0), adapt(Network(()), 1)
    data = Data.of(np.zeros((long_tables.MIN_BLOCKED_ROWS, 1)), rng.normal(size=long_tables.MIN_BLOCKED_ROWS))

    def total(sd):
        return long_tables.sum_log_likelihood(model, np.zeros(model.size), data._replace(scale=sd))

    assert float(jax.grad(total)(2.0)) == pytest.approx(np.sum(data.y**2 / 8 - 1 / 2), rel=1e-4)
