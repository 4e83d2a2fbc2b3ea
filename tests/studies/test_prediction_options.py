"""`predict`: the source's own columns, levels, tail probabilities, scores and cached refits."""

import io

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from ppl_compare import UserError, compare, files, load, reports
from ppl_compare.store.transaction import update_store
from ppl_compare.studies import evaluation, prediction
from ppl_compare.studies.trees import get_parts

LINEAR = {
    "target": "y",
    "hidden": 0,
    "likelihood": "normal",
    "noise": "constant",
    "methods": "laplace:draws=50",
}


@pytest.fixture(scope="module")
def frame():
    """`a` is blank in some training rows, and `b` is bimodal."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=400), rng.choice([-1.0, 1.0], 400) + rng.normal(0, 0.01, 400)
    frame = pd.DataFrame({"a": a, "b": b, "y": rng.normal(a + 5 * b, 0.3)})
    frame.loc[:4, "a"] = np.nan
    return frame


@pytest.fixture(scope="module")
def run(frame):
    return compare(frame, **LINEAR)


def test_a_file_keeps_its_cells_as_written(run, tmp_path):
    text = "id,a,b,note,Mean,input_Mean,row\n007,1.50,-1,=1+1,3,x,9\n010,-2e0,,@a,4,y,8\n"
    (tmp_path / "new.csv").write_text(text)
    table = run.predict(tmp_path / "new.csv")
    written = pd.read_csv(io.StringIO(files.format_csv(table)), dtype=str, keep_default_na=False)
    assert written.iloc[:, :9].to_dict("list") == {
        "method": [LINEAR["methods"]] * 2,
        "row": ["0", "1"],
        "id": ["007", "010"],
        "a": ["1.50", "-2e0"],
        "b": ["-1", ""],
        "note": ["'=1+1", "'@a"],
        "input_input_Mean": ["3", "4"],
        "input_Mean": ["x", "y"],
        "input_row": ["9", "8"],
    }
    assert table["input_row"].sum() == 17 and table.columns[-1] == "is_extrapolation"


def test_a_frame_keeps_its_index_and_types(run):
    source = pd.DataFrame({"a": [2, -2, 0], "b": 1.0, 7: pd.Categorical(list("xyx"))}, index=list("qpq"))
    table = run.predict(source)
    pd.testing.assert_frame_equal(table[list(source)], source, check_column_type=False)
    np.testing.assert_allclose(table["mean"], source["a"] + 5, atol=0.3)


def test_levels_probabilities_and_scores_match_the_stored_mixture(run, frame):
    source = frame.iloc[run.dataset.test.index].assign(y=lambda rows: rows["y"].mask(rows["a"] > 1))
    is_complete = source["a"].notna().to_numpy()
    table, y = run.predict(source, level=0.99, above=5, below=-5)[is_complete], source["y"][is_complete]
    parts = get_parts(run.fits[LINEAR["methods"]])
    components = stats.norm(parts.f[:, is_complete], np.sqrt(parts.variance))
    np.testing.assert_allclose(table["p_above"], components.sf(5).mean(0), atol=1e-5)
    np.testing.assert_allclose(table["p_below"], components.cdf(-5).mean(0), atol=1e-5)
    np.testing.assert_allclose(components.cdf(table["lower"]).mean(0), 0.005, rtol=0.01)
    np.testing.assert_allclose(components.sf(table["upper"]).mean(0), 0.005, rtol=0.01)
    np.testing.assert_allclose(table["log_likelihood"], np.log(components.pdf(y).mean(0)), atol=1e-4)
    scored = run.predict(source[is_complete], level=0.5).attrs["scores"]
    assert scored["row_count"] == y.count() < len(y)
    assert scored["rmse"] == pytest.approx(((y - table["mean"]) ** 2).mean() ** 0.5)
    assert scored["coverage"] == pytest.approx(0.5, abs=4 * 0.5 / y.count() ** 0.5)


def test_a_blank_cell_gives_the_probability_of_the_full_mixture(run):
    """Half of the mass is near -5 and half near 5. One Gaussian would put 0.27 above 3."""
    table = run.predict(pd.DataFrame({"a": [0], "b": [None]}), above=3, below=-3)
    np.testing.assert_allclose(table[["p_above", "p_below"]], 0.5, atol=4 * 0.5 / 32**0.5 / 2)
    assert table["p_above"][0] + table["p_below"][0] == pytest.approx(1, abs=1e-3)


def test_probabilities_agree_with_the_interval_where_training_had_blanks(run):
    source = pd.DataFrame({"a": [None], "b": [1.0]})
    row = run.predict(source, level=0.8).iloc[0]
    tails = run.predict(source.assign(y=row["mean"]), above=row["upper"], below=row["lower"]).iloc[0]
    total_sd = np.hypot(row["uncertainty_sd"], row["risk_sd"])
    assert row["risk_sd"] > 0.8
    assert (tails["p_above"], tails["p_below"]) == pytest.approx((0.1, 0.1), abs=1e-3)
    assert tails["log_likelihood"] == pytest.approx(stats.norm(0, total_sd).logpdf(0), abs=0.05)


def test_thresholds_on_counts_are_strict():
    def model(x, y=None):
        numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.LogNormal(0, 2)) + 0 * x[:, 0]), obs=y)

    rng = np.random.default_rng(0)
    run = compare(rng.normal(size=(40, 1)), rng.poisson(2, 40), model=model, methods="map")
    for threshold, above, below in ((2, 2, 1), (2.5, 2, 2), (0, 0, -1)):
        row = run.predict(np.zeros((1, 1)), above=threshold, below=threshold).iloc[0]
        exact = stats.poisson(row["mean"])
        assert (row["p_above"], row["p_below"]) == pytest.approx(
            (exact.sf(above), exact.cdf(below)), abs=1e-6
        )


def test_unreadable_targets_do_not_stop_predictions(run):
    table = run.predict(pd.DataFrame({"a": [0, 1], "b": 1, "y": ["to do", "4"]}))
    assert "log_likelihood" not in table and table["mean"].notna().all()


@pytest.mark.parametrize("options", [{"level": 95}, {"level": 0}, {"above": np.nan}, {"below": "3"}])
def test_invalid_options_are_refused(options):
    with pytest.raises(UserError, match=f"--{next(iter(options))}"):
        prediction.PredictOptions(**options)


def test_a_refit_is_computed_once(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "write_report", lambda *args, **kwargs: "")  # figures dominate the cost
    run, calls, fit = compare(frame, **LINEAR, out=tmp_path), [], evaluation.fit_and_validate
    monkeypatch.setattr(evaluation, "fit_and_validate", lambda *args: calls.append(1) or fit(*args))
    expected = run.predict(frame[5:8], refit=True)
    assert list(compare(frame, **LINEAR, out=tmp_path).fits) == [LINEAR["methods"]]
    pd.testing.assert_frame_equal(load(tmp_path).predict(frame[5:8], refit=True), expected)
    assert len(calls) == 1 and not expected.equals(run.predict(frame[5:8]))

    (path,) = tmp_path.glob("fits/*+refit.nc")
    path.write_bytes(path.read_bytes()[:1000])
    with update_store(tmp_path, "run", run.record["job"]):  # locked, so the new fit cannot be stored
        pd.testing.assert_frame_equal(run.predict(frame[5:8], refit=True), expected)
    assert len(calls) == 2
    compare(frame, **LINEAR, seed=1, out=tmp_path, overwrite=True)
    assert not path.exists()
