import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from ppl_compare.estimator import UncertaintyRegressor


def test_the_sd_is_both_parts_together():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 1))
    fitted = UncertaintyRegressor("laplace:draws=8000", hidden=(), noise=2.0).fit(
        x, rng.normal(10 * x[:, 0], 2)
    )
    parts = fitted.predict_parts([[0.0], [10.0]])
    assert parts["uncertainty_sd"][0] == pytest.approx(0.2, rel=0.05)
    mean, sd = fitted.predict([[0.0], [10.0]], return_std=True)
    np.testing.assert_allclose(sd, np.hypot(parts["uncertainty_sd"], 2))
    assert abs(mean[1] - 100) < 4 * parts["uncertainty_sd"][1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_own_checks():
    results = check_estimator(UncertaintyRegressor("smoothed:members=4", hidden=(4,)))
    assert sum(result["status"] == "passed" for result in results) > 40
