import pytest

from ppl_compare import reports

PILOT = {"details": {"noise": "pilot"}}


@pytest.fixture(scope="module")
def run(make_run):
    methods = {
        "exact": {},
        "twin": {"draws": 160},
        "wide": {"size": 2.0, "risk": 0.7},
        "borrower": {"size": 2.0, "risk": 0.7, "info": PILOT},
        "narrow": {"size": 0.3, "risk": 1.4},
        "leaky": {"leak": True, "size": 2.0},
        "faint": {"leak": True, "size": 0.05},
        "map": {"draws": 1, "shift": 1.0, "info": PILOT},
    }
    return make_run(methods)


def test_exact_samplers_tie_for_uncertainty_and_the_reference_does_not_compete(run, said):
    text = said(run)
    assert "The reference can be trusted" in text
    assert any(
        f"For uncertainty, {pair} tie for best." in text for pair in ("exact and twin", "twin and exact")
    )
    assert "cannot tell it from one" in text
    assert "map reports no uncertainty" in text


def test_prediction_names_who_is_beaten_and_the_reference_does_not_compete(run, said):
    tied, beaten = said(run).split("For prediction, ")[1].split(" It beats ")
    assert "exact" in tied and "map" not in tied and "reference" not in tied
    assert "map by " in beaten


def test_is_best_columns_hold_the_leader_and_its_ties(run):
    scores = run.scores.set_index("method")
    assert set(scores.index[scores["is_best_uncertainty"]]) == {"exact", "twin"}
    best = scores.index[scores["is_best_prediction"]]
    assert scores["log_likelihood"].drop("reference").idxmax() in best
    assert not {"reference", "map"} & set(best)


def test_noise_as_doubt_needs_excess_uncertainty_where_risk_is_high(run, said):
    text = said(run)
    assert "! wide and leaky report noise as doubt." in text
    assert "is not in excess on the noisiest third of the rows, for faint (" in text
    assert "So narrow reports doubt as noise." in text
    assert "borrower and map share one estimate of risk." in text


def test_the_terminal_is_no_wider_than_110_columns(run):
    assert max(map(len, reports.render_text(run).splitlines())) <= 110


def test_a_calibrated_reference_gets_no_warning_for_coverage_or_energy(run, said):
    assert "may not suit" not in said(run)
    assert "energy" not in said(run)


@pytest.mark.parametrize("options", [{"noise": 3.0}, {"noise": 0.1}, {"noise": -1.0, "classes": ("a", "b")}])
def test_a_miscalibrated_reference_is_reported(make_run, said, options):
    assert "! The model may not suit this data." in said(make_run({}, **options))


def test_full_coverage_of_a_few_rows_is_no_evidence(make_run, said):
    few = make_run({}, rows=8, noise=0.1)
    assert few.scores.at[0, "coverage_90"] == 1
    assert "may not suit" not in said(few)


def test_a_failed_reference_gives_its_reasons_and_no_ranking(make_run, said):
    text = said(make_run({"a": {}, "b": {"size": 3.0}}, "failed"))
    assert "The reference failed" in text and "R-hat is 1.300" in text and "reference:seconds=1200" in text
    assert "For uncertainty" not in text and "noise as doubt" not in text
    assert "For prediction" in text


def test_a_rough_reference_widens_the_interval_of_a_gap(make_run, said):
    methods = {"wide": {"size": 1.5, "draws": 2000}, "narrow": {"size": 0.5, "draws": 2000}}
    runs = [make_run(methods, status, rows=4) for status in ("certified", "rough")]
    certified, rough = (run.scores["uncertainty_error_gap_half_width"].max() for run in runs)
    assert "only rough" in said(runs[1]) and rough > certified


def test_few_draws_give_neither_a_winner_nor_a_tie(make_run, said):
    run = make_run({"a": {"draws": 5}, "b": {"draws": 6}}, rows=10)
    assert "For uncertainty, no method is shown to be best" in said(run)
    assert run.scores["is_best_uncertainty"].sum() == 1


def test_a_run_states_its_row_limit(make_run):
    run = make_run({}, inputs=3)
    run.record["settings"]["table"] = {"rows": 90}
    assert "(--rows 90)" in reports.render_page(run)


def test_the_certified_one_of_two_references_is_used_and_neither_competes(make_run, said):
    details = {"status": "certified", "rhat_95": 1.0, "rhat_max": 1.0, "ess_5": 900.0, "divergences": 0.0}
    second = {"draws": 800, "size": 2.0, "info": {"chains": True, "details": details}}
    run = make_run({"reference:ess=800": second, "a": {"size": 1.0}}, "rough")
    scores = run.scores.set_index("method")
    assert run.record["reference"]["label"] == "reference:ess=800"
    assert scores.at["a", "uncertainty_ratio"] == pytest.approx(0.5, rel=0.05)
    assert list(scores["is_best_uncertainty"]) == list(scores["is_best_prediction"]) == [False, False, True]
    assert "reference is a second reference" in said(run)


def test_the_pareto_k_limit_is_the_fits_own(make_run):
    details = {"status": "certified", "rhat_95": 1.0, "rhat_max": 1.0, "ess_5": 900.0, "divergences": 0.0}
    details |= {"pareto_k_max": 0.8, "pareto_k_high": 0.1}
    methods = {
        "old": {"info": {"details": details}},
        "new": {"info": {"details": details | {"pareto_k_limit": 0.62}}},
    }
    page = reports.render_page(make_run(methods, None))
    assert "of rows above 0.7<" in page and "of rows above 0.62<" in page


def test_a_leader_far_from_the_reference_gets_a_warning(make_run, said):
    text = said(make_run({"a": {"size": 0.2}, "b": {"size": 0.01}}))
    assert "! For uncertainty, a is best, but far from the reference." in text


def test_constant_noise_cannot_show_who_follows_it(make_run, said):
    text = said(make_run({"a": {}}, slope=0))
    assert "cannot tell whether any method" in text and "--noise input" in text


def test_failures_are_reported_by_label(make_run, said):
    chains = {"reasons": ["each chain has only 5 draws"], "bfmi": 0.1}
    methods = {
        "slow": {"info": {"details": {"converged": False}, "notes": ["The loss was still falling."]}},
        "nuts": {"info": {"details": chains}},
        "dropout": {"info": {"details": {"rate": 0.05}}},
    }
    run = make_run(methods, None)
    run.record["methods"]["dropout"]["settings"] = {"rate": None}
    run.record["methods"] |= {
        "gp": {"status": "skipped", "reason": "No kernel."},
        "late": {"status": "waiting"},
    }
    text = said(run)
    for sentence in (
        "There is no reference.",
        "slow did not converge. The loss was still falling.",
        "because each chain has only 5 draws.",
        "nuts changes its energy slowly.",
        "dropout chose a drop rate of 0.05",
        "gp was skipped. No kernel.",
        "late did not finish.",
    ):
        assert sentence in text


def test_dependence_on_the_prior_is_given_for_each_part(make_run, said):
    run = make_run({})
    slopes = {"uncertainty": 0.4, "uncertainty_se": 0.1, "risk": -0.25, "risk_se": 0.05}
    run.record["reference"]["prior_dependence"] = slopes
    assert "uncertainty by +0.40% (standard error 0.10), and its risk by -0.25%" in said(run)


def test_intervals_that_cover_too_little_are_reported_with_or_without_a_reference(make_run, said):
    for status in ("certified", None):
        run = make_run({"exact": {}, "sure": {"risk": 0.68, "size": 0.5}}, status)
        coverage = run.scores.set_index("method").at["sure", "coverage_90"]
        assert 0.6 < coverage < 0.8
        assert f"! The 90% intervals are too narrow for sure ({coverage:.0%})." in said(run)


def test_flat_uncertainty_of_the_right_size_is_reported(make_run, said):
    text = said(make_run({"exact": {}, "small": {"size": 0.3}, "flat": {"flat": True}, "few": {"draws": 4}}))
    assert "! The uncertainty of flat is too flat" in text and "although its typical size is right" in text


def test_a_pooled_reference_is_called_a_stand_in_and_gives_its_error(make_run, said):
    run = make_run({"a": {}}, "pooled")
    run.record["reference"]["monte_carlo_error"] = {"uncertainty": 0.12, "risk": 0.01, "mean": None}
    text = said(run)
    assert "! The reference is pooled: a stand-in for the posterior." in text and "For uncertainty" in text
    assert "Monte Carlo error is 0.12 in uncertainty_error and 0.01 in risk_error." in text


def test_the_model_choice_and_failed_checks_are_reported(make_run, said):
    run = make_run({})
    candidates = [{"options": "--noise input", "gain": 0.4, "se": 0.1}]
    run.record["model"]["choice"] = {
        "message": "It gains.",
        "options": "--noise input",
        "candidates": candidates,
    }
    run.record["checks"] = {
        "tails_and_skew": {"passed": False, "message": "Try student-t."},
        "gain_over_mean": {"passed": True, "message": "It beats the mean."},
    }
    text = said(run)
    assert "It gains. To repeat it, give --noise input." in text and "It beats the mean." not in text
    assert text.index("! A model check failed: tails and skew. Try student-t.") < text.index("For prediction")
