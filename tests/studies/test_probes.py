from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from ppl_compare import Fit, method, probe
from ppl_compare.models.adapter import PilotCache
from ppl_compare.studies.probes.designs import measure_calibration
from ppl_compare.studies.probes.run import _build_results, _fit_scenario


@dataclass(frozen=True)
class Prior:
    """Ignores the data, so it cannot concentrate."""

    def fit(self, model, data, key):
        return Fit.of(model, model.prior_draws(np.random.default_rng(0), 100, data.x[:16]))


def test_verdicts_come_from_what_a_method_does(tmp_path):
    methods = {"prior": Prior(), "mine": method("hmc:draws=200:warmup=60")}
    probe("noise", methods=methods, out=tmp_path)
    table = pd.read_csv(tmp_path / "probes.csv").set_index(["method", "statistic"])
    assert table.loc["mine", "passed"].all() and not table.loc["prior", "passed"].any()
    assert table.loc[("prior", "risk_slope"), "value"] == pytest.approx(0, abs=1e-9)
    # 64 rows give the noise level to 9%, and both levels scale the same random numbers.
    assert table.loc[("prior", "risk_slope"), "expected"] == pytest.approx(1, abs=0.09)


@pytest.mark.parametrize(
    ("values", "passed"),
    [((0.05, 0.05, 0.05), True), ((0.15, 0.15, 0.15), False), ((0.1, 0.15, 0.2), False), ((-1, 0, 1), False)],
)
def test_pass_needs_the_gap_and_its_standard_error_within_tolerance(values, passed):
    common = {"probe": "p", "name": "s", "tolerance": 0.1, "closed_form": 0, "expected": None}
    rows = [
        common | {"method": label, "repeat": i, "value": value}
        for label, repeats in (("reference", (0, 0, 0)), ("m", values))
        for i, value in enumerate(repeats)
    ]
    assert list(_build_results(rows, "reference")["passed"]) == [True, passed]


@pytest.mark.slow
def test_the_reference_does_what_each_probe_says_a_posterior_does():
    table = probe(methods="reference").tables["probes"].set_index(["probe", "statistic"])["value"]
    assert (
        table["concentration", "uncertainty_slope"] < -0.3
        and abs(table["concentration", "risk_slope"]) < 0.05
    )
    assert (table["gap"] > 0.4).all() and (table["swap"] > 0.3).all()
    assert abs(table["signal", "uncertainty_slope"]) < 0.3


@pytest.mark.slow
def test_the_references_intervals_cover_functions_from_the_prior():
    def fit_reference(scenario):
        return _fit_scenario(method("reference"), "reference", scenario, (), PilotCache())

    coverage = pd.Series(next(measure_calibration(fit_reference, seed, None)).value for seed in range(48))
    assert abs(coverage.mean() - 0.9) < 3 * coverage.sem() < 0.08
