import subprocess
import sys

import pytest

from ppl_compare.backend import compilation
from ppl_compare.backend.device import is_cpu_backend


@pytest.fixture
def options():
    compilation.get_compiler_options.cache_clear()
    yield compilation.get_compiler_options
    compilation.get_compiler_options.cache_clear()


@pytest.mark.skipif(not is_cpu_backend(), reason="the options are for a CPU")
def test_this_release_of_jax_knows_the_compiler_options(options):
    assert options() == compilation.CPU_OPTIONS


def test_an_option_that_jax_has_dropped_does_not_stop_a_fit(options, monkeypatch):
    monkeypatch.setitem(compilation.CPU_OPTIONS, "xla_cpu_gone", True)
    assert compilation.jit_cached(lambda a: 2 * a)(3) == 6


def test_two_threads_can_load_tensorflow_probability_at_once():
    program = """
from concurrent.futures import ThreadPoolExecutor
import jax
from ppl_compare.tfp import tfp
first, second = ThreadPoolExecutor(2).map(lambda _: tfp(), range(2))
assert first.distributions.Normal is second.distributions.Normal
"""
    subprocess.run([sys.executable, "-c", program], check=True)
