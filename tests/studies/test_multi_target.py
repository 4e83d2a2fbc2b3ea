"""Several numeric targets, against the conjugate solution and against plain NumPyro."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS

import ppl_compare
from ppl_compare.data.options import TableOptions
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError
from ppl_compare.inference import registry
from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling.convergence import check_fit
from ppl_compare.studies import evaluation
from ppl_compare.studies.problem import create_problem

TARGETS = ["mass, kg", "=price"]
KNOWN_SD = 0.5
MEMBER_COUNT = 200


def create_table(row_count, sds=(KNOWN_SD, KNOWN_SD), units=(1.0, 0.1)):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(row_count, 2))
    y = (x @ [[2, -1], [1, 3]] + [5, -20]) * units + rng.normal(size=(row_count, 2)) * sds
    return pd.DataFrame(np.hstack([x, y]), columns=["u", "v", *TARGETS])


def solve_conjugate(dataset):
    """The posterior mean and sd at the test rows under the built-in linear model, with KNOWN_SD."""
    x, y = dataset.train.x, dataset.train.y
    train, test = (
        np.column_stack([(rows - x.mean(0)) / x.std(0) / 2**0.5, np.ones(len(rows))])
        for rows in (x, dataset.test.x)
    )
    covariance = np.linalg.inv(np.eye(3) / y.var() + train.T @ train / KNOWN_SD**2)
    mean = y.mean() + test @ covariance @ train.T @ (y - y.mean()) / KNOWN_SD**2
    return mean, np.sqrt(np.einsum("ij,jk,ik->i", test, covariance, test))


def assert_conjugate(run, label, draw_count):
    """Within 4 Monte Carlo standard errors of `draw_count` independent draws."""
    for name in TARGETS:
        view = run.select_target(name)
        (mean, sd), rows = solve_conjugate(view.dataset), view.rows(label)
        assert np.abs((rows["mean"] - mean) / sd).max() < 4 / draw_count**0.5
        np.testing.assert_allclose(rows["uncertainty_sd"], sd, rtol=4 / (2 * draw_count) ** 0.5)
        np.testing.assert_allclose(rows["risk_sd"], KNOWN_SD, rtol=1e-5)


def run_linear(methods, **options):
    options = {"target": ",".join(TARGETS), "hidden": (), "noise": KNOWN_SD} | options
    return ppl_compare.compare(create_table(40), methods=methods, **options)


@pytest.fixture(scope="module")
def linear_run():
    return run_linear({"laplace": "laplace", "smoothed": f"smoothed:members={MEMBER_COUNT}", "gp": "gp"})


@pytest.mark.parametrize(("label", "draw_count"), [("laplace", 1000), ("smoothed", MEMBER_COUNT)])
def test_each_target_matches_the_conjugate_solution(linear_run, label, draw_count):
    assert_conjugate(linear_run, label, draw_count)


def test_smoothing_noise_is_independent_between_targets(linear_run):
    draws = [linear_run.select_target(name).fits["smoothed"]["posterior/f"][0, :, 0] for name in TARGETS]
    assert abs(np.corrcoef(*draws)[0, 1]) < 4 / MEMBER_COUNT**0.5


def test_tables_and_report_cover_each_target(linear_run):
    assert linear_run.scores[["target", "method"]].to_numpy().tolist() == [
        [name, label] for name in TARGETS for label in ("laplace", "smoothed")
    ]
    assert linear_run.predictions.groupby("target").size().to_dict() == dict.fromkeys(TARGETS, 2 * 8)
    text = repr(linear_run)
    assert all(f"To predict {name}, use" in text for name in TARGETS)
    assert text.count("gp was skipped. It takes one target.") == 1


def test_predict_reproduces_test_rows_and_scores_known_targets(linear_run):
    new_rows = create_table(40).iloc[linear_run.dataset.test.index].drop(columns=TARGETS[0])
    output = linear_run.predict(new_rows, "laplace")
    expected = linear_run.predictions.query("method == 'laplace'")
    assert list(output["target"]) == list(expected["target"])
    assert list(output.index) == list(expected["row"])
    assert list(output["u"]) == 2 * list(new_rows["u"])
    for column in ("mean", "uncertainty_sd", "upper"):
        np.testing.assert_allclose(output[column], expected[column], rtol=1e-4)
    assert list(output.attrs["scores"]) == TARGETS[1:]
    scores = linear_run.scores.set_index(["target", "method"]).loc[(TARGETS[1], "laplace")]
    assert output.attrs["scores"][TARGETS[1]]["rmse"] == pytest.approx(scores["rmse"], rel=1e-4)


def test_unsupported_operations_raise(linear_run):
    with pytest.raises(UserError, match="one target"):
        linear_run.add_draws({})
    with pytest.raises(UserError, match="one target"):
        linear_run.write_report(focus="laplace")
    with pytest.raises(UserError, match="Name one"):
        linear_run.to_arviz("laplace")


def test_sweep_refuses_several_targets(tmp_path):
    create_table(40).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "study.toml").write_text('methods = ["map"]\ndata = [{ path = "table.csv", target = "3,4" }]')
    with pytest.raises(UserError, match="A sweep takes one target"):
        ppl_compare.sweep(tmp_path / "study.toml", out=tmp_path / "results")


def test_pilot_noise_follows_units_and_target_order():
    sds, risks = np.array([300, 1e-4]), []
    table = create_table(400, sds, units=(100, 1e-3))
    for targets in (TARGETS, TARGETS[::-1]):
        problem = create_problem(table, TableOptions(targets), {"hidden": (), "noise": "constant"})
        fit = evaluation.fit_and_validate(problem, registry.method("map"), "map", 0)
        risks.append([view.mixture(fit, np.zeros((2, 2))).parts.risk[0] for view in problem.target_problems])
    np.testing.assert_allclose(risks[0], sds, rtol=4 / (2 * 320) ** 0.5)
    np.testing.assert_allclose(risks[1][::-1], risks[0], rtol=0.01)


def test_certification_needs_every_target():
    problem = create_problem(create_table(40), TableOptions(TARGETS), {"hidden": (), "noise": KNOWN_SD})
    weights = np.random.default_rng(0).normal(size=(4, 400, problem.model.size))
    fit = Fit(problem.model, {"weights": weights})
    assert check_fit(fit, problem.data._replace(monitor=problem.data.x[:4])).status == "certified"
    problem.model.split(weights)["b_out"][0, :, 1] += 5
    report = check_fit(fit, problem.data._replace(monitor=problem.data.x[:4]))
    assert report.status == "failed"
    assert {reason.partition(",")[0] for reason in report.reasons} == {"for target 2"}


def test_targets_from_names_positions_and_arrays():
    table = create_table(40)
    x, y = table[["u", "v"]], table[TARGETS]
    assert load_table(table, TableOptions(TARGETS[0])).encoder.target_names == (TARGETS[0],)
    expected = load_table(table, TableOptions(TARGETS))
    assert expected.encoder.inputs == ("u", "v")
    assert load_table(table, TableOptions("3, 4")).digest == expected.digest
    assert load_table(x, TableOptions(), y=y).encoder == expected.encoder
    arrays = load_table(x.to_numpy(), TableOptions(), y=y.to_numpy(), test=(x.to_numpy(), y.to_numpy()))
    assert arrays.encoder.targets == ("y1", "y2")
    np.testing.assert_array_equal(arrays.test.y, y)
    table.loc[0, TARGETS[0]] = table.loc[1, TARGETS[1]] = np.nan
    assert list(load_table(table, TableOptions(TARGETS), test=table).test.index) == list(range(2, 40))


def create_user_model(observe):
    def model(x, y=None):
        weights = numpyro.sample("w", dist.Normal(0, 5).expand((2, 2)).to_event())
        loc = x @ weights + numpyro.sample("b", dist.Normal(0, 20).expand((2,)).to_event())
        observe(loc, numpyro.sample("sd", dist.HalfNormal(3).expand((2,)).to_event()), y)

    return model


def observe_all(create_distribution):
    return create_user_model(lambda loc, sd, y: numpyro.sample("y", create_distribution(loc, sd), obs=y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "u,1"}, "named twice"),
        ({"target": "u,w"}, "'w'"),
        ({"target": "u,label"}, "'label' is not numeric"),
        ({"task": "classification"}, "one target"),
        ({"model": observe_all(lambda loc, sd: dist.Normal(loc[:, 0]))}, r"broadcast to \(n, 2\)"),
        ({"likelihood": "ordinal"}, "normal or student-t"),
        ({"model": observe_all(lambda loc, sd: dist.MultivariateNormal(loc, np.eye(2)))}, "correlated"),
        ({"model": observe_all(lambda loc, sd: dist.Gumbel(loc, sd))}, "run once for each"),
        ({"model": observe_all(lambda loc, sd: dist.Normal(loc, sd).mask(loc > 0))}, "masked"),
        (
            {"model": create_user_model(lambda loc, sd, y: numpyro.sample("y", dist.Normal(), obs=y[:, 0]))},
            "observe all of y",
        ),
        (
            {
                "model": create_user_model(
                    lambda loc, sd, y: numpyro.sample("y", dist.Normal(loc, sd), obs=y[:, ::-1])
                )
            },
            "function of y",
        ),
    ],
)
def test_unsupported_input_raises(options, message):
    table = create_table(40).assign(label=["yes", "no"] * 20)
    with pytest.raises(UserError, match=message):
        ppl_compare.compare(
            table, **{"target": TARGETS, "drop": () if "target" in options else "label"} | options
        )


@pytest.mark.slow
def test_stored_run_reloads_resumes_and_refits(tmp_path):
    def mean_level(draws, reference, y):
        return draws.mean

    first = run_linear(["reference"], out=tmp_path, scores=mean_level)
    assert first.record["reference"]["status"] == "certified"
    run_linear(["reference", "laplace"], out=tmp_path, scores=mean_level)
    run = ppl_compare.load(tmp_path)
    assert run.info("reference")["seconds"] == first.info("reference")["seconds"]
    assert_conjugate(run, "reference", 400)
    pd.testing.assert_frame_equal(
        run.predictions.query("method == 'reference'").reset_index(drop=True), first.predictions
    )
    means = run.predictions.groupby(["target", "method"], sort=False)["mean"].mean()
    np.testing.assert_allclose(run.scores["mean_level"], means, rtol=1e-5)
    assert run.scores.query("method == 'laplace'")["uncertainty_error"].max() < 0.15
    assert all(run.record["targets"][name]["checks"] for name in TARGETS)
    assert {"target1-chains.pdf", "target2-chains.pdf"} <= {path.name for path in tmp_path.glob("figures/*")}
    stored, refitted = (run.predict(create_table(40), "laplace", refit=refit) for refit in (False, True))
    assert np.abs((refitted["mean"] - stored["mean"]) / stored["uncertainty_sd"]).max() < 3
    observed = run.to_arviz("reference", target=TARGETS[1])["observed_data/y"]
    np.testing.assert_array_equal(observed, run.dataset.train.y[:, 1])


@pytest.mark.slow
def test_user_model_matches_numpyro_nuts():
    model = observe_all(lambda loc, sd: dist.StudentT(np.array([5.0, 10.0]), loc, sd).to_event(1))
    run = ppl_compare.compare(
        create_table(80, (2, 0.05)), target=TARGETS, model=model, methods=["reference:ess=1000", "laplace"]
    )
    assert run.record["reference"]["status"] == "certified"
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), run.dataset.train.x, run.dataset.train.y)
    samples = jax.device_get(mcmc.get_samples())
    f = run.dataset.test.x @ samples["w"] + samples["b"][:, None]  # (draws, rows, targets)
    risks = np.sqrt((samples["sd"] ** 2).mean(0) * [5 / 3, 10 / 8])
    error = (1 / 1000 + 1 / 2000) ** 0.5  # of the difference, in posterior sds
    for index, name in enumerate(TARGETS):
        view, sd = run.select_target(name), f[..., index].std(0)
        rows = view.rows("reference:ess=1000")
        assert np.abs((rows["mean"] - f[..., index].mean(0)) / sd).max() < 4 * error
        np.testing.assert_allclose(rows["uncertainty_sd"], sd, rtol=4 * error / 2**0.5)
        np.testing.assert_allclose(
            rows["risk_sd"], risks[index], atol=8 * error * samples["sd"][:, index].std()
        )
        np.testing.assert_allclose(view.rows("laplace")["uncertainty_sd"], sd, rtol=0.3)
