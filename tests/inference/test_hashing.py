import jax
import numpy as np
import pytest
from scipy import stats

from ppl_compare.inference.hashing import random_bits, uniform

SHAPE = (50, 256)


def draws(keys):
    return np.asarray(jax.vmap(lambda key: uniform(key, SHAPE))(keys), float)


@pytest.fixture(scope="module")
def noise():
    return draws(jax.random.split(jax.random.key(0), 200))


def test_numbers_are_uniform_out_to_a_small_drop_rate(noise):
    assert noise.min() > 0 and noise.max() < 1
    assert stats.kstest(noise.ravel(), "uniform").pvalue > 1e-3
    assert stats.binomtest(int((noise < 0.001).sum()), noise.size, 0.001).pvalue > 1e-3


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["steps", "units", "rows"])
@pytest.mark.parametrize("lag", [1, 2, 16])
def test_neighbours_are_independent(noise, axis, lag):
    along = np.moveaxis(noise, axis, 0)
    pairs = along[: len(along) // (2 * lag) * 2 * lag].reshape(-1, 2, lag, *along.shape[1:])
    cells = np.histogram2d(pairs[:, 0].ravel(), pairs[:, 1].ravel(), 32, [(0, 1)] * 2)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 1e-4


def test_keys_that_differ_only_in_their_second_word_are_independent():
    flat = draws(np.array([[0, i] for i in range(16)], np.uint32)).reshape(16, -1)
    assert np.abs(np.corrcoef(flat) - np.eye(16)).max() < 4.5 / flat.shape[1] ** 0.5


def test_a_minibatch_reaches_all_rows_alike():
    rows = np.asarray(random_bits(jax.random.key(1), (500_000,))) % 455
    assert stats.chisquare(np.bincount(rows, minlength=455)).pvalue > 1e-3
