import numpy as np
import pytest

from ppl_compare import files, reports


def test_a_probes_cells_give_values_verdicts_and_reasons(make_probe, said):
    values = {
        "good": (np.log(3.5), True),
        "flat": (0.0, False),
        "map": (np.nan, False),
        "alone": (np.nan, None),
    }
    study = make_probe(
        values, [{"probe": "gap", "method": "gp", "status": "skipped", "reason": "No kernel."}]
    )
    assert "good passes flat fails map fails alone not judged gp skipped" in said(study)
    assert "flat passes 0 of 1. It fails gap." in said(study)
    page = reports.render_page(study)
    for words in ("is 3.5× (reference 4×).", "is 1× (reference 4×), which is too far off.", "No kernel."):
        assert words in page
    assert page.count("is undefined") == page.count("cannot be judged") == 1


def test_a_large_standard_error_does_not_turn_a_gap_into_a_pass(make_probe, said):
    study = make_probe({"precise": (np.log(4) - 0.45, False), "noisy": (np.log(4) - 0.7, True)})
    study.tables["probes"]["se"] = [0.01, 0.3]
    assert "precise fails noisy unresolved" in said(study)


def test_a_bandit_is_ranked_in_pairs_by_seed(make_bandit, said):
    finals = {"steady": [12, 22.1, 31.9], "a": [10, 20, 30], "erratic": [18, 18, 33], "uniform": [16, 26, 36]}
    failures = {"gp": {"status": "failed", "reason": "Singular."}}
    text = said(make_bandit(finals, failures=failures, locked=[0, 0, 1 / 3, 0], growth=[0.9, 0.1, 0.5, 1]))
    assert "a is best" in text and "It beats steady by 2.00 ± " in text
    assert "Too noisy or incomplete to rank: erratic" in text
    assert "! erratic is not shown to beat playing at random." in text
    assert "Nearly linear: steady (0.90). Nearly flat: a (0.10)." in text
    assert "erratic locks onto a wrong arm" in text and "gp failed. Singular." in text
    assert "chosen to show" not in text


def test_one_seed_ranks_nobody_and_the_default_task_is_declared(make_bandit, said):
    text = said(make_bandit({"a": [1.0], "b": [50.0]}, task="arms"))
    assert "not ranked" in text and "is best" not in text
    assert "chosen to show the effect" in text


@pytest.fixture
def sweep(make_sweep, tmp_path):
    rows = []
    for split, seed, status in ((0, 0, "certified"), (0, 1, "certified"), (1, 0, "rough"), (2, 0, "failed")):
        where = {"split": split, "seed": seed, "reference_status": status, "seconds": 1.0}
        for method, gap, error in (("reference", 0, 0), ("a", 0.5, 0.1), ("b", 1, 0.3), ("map", 2, np.inf)):
            scores = {"log_likelihood": -(3 * split + 2 * seed + gap), "uncertainty_error": error}
            rows.append(where | {"method": method} | scores)
    for row in rows[-4:]:
        row["uncertainty_error"] = np.nan
    rows[-1] = {"split": 2, "method": "map", "status": "failed", "reason": "Out of memory."}
    return make_sweep(rows, tmp_path)


def test_the_leaderboard_averages_seeds_before_splits(sweep):
    reports.write_report(sweep)
    board = files.read_csv(sweep.folder / "leaderboard.csv", ("method",)).set_index("method")
    by_split = np.array([-1.5, -3.5, -6.5])
    assert board.at["a", "log_likelihood"] == pytest.approx(by_split.mean())
    assert board.at["a", "log_likelihood_se"] == pytest.approx(by_split.std(ddof=1) / np.sqrt(3))
    assert board.at["b", "log_likelihood_gap"] == pytest.approx(0.5)
    assert list(board["uncertainty_error_verdict"].fillna("")) == ["", "best", "behind", "behind"]
    assert list(board["log_likelihood_verdict"].fillna("")) == ["", "best", "behind", "behind"]


def test_failed_references_and_fits_are_counted_and_shown(sweep, said):
    text = said(sweep)
    assert "References: 2 certified, 1 rough and 1 failed." in text
    assert "0.100 ± 0.000 (2/3)" in text and "map (1 of 4)" in text
    assert "Out of memory." in reports.render_page(sweep)


def test_a_pooled_reference_is_counted_and_called_a_stand_in(sweep, said):
    sweep.tables["scores"].replace({"reference_status": {"rough": "pooled"}}, inplace=True)
    text = said(sweep)
    assert "References: 2 certified, 1 pooled and 1 failed." in text and "stand-in for the posterior" in text
    assert "0.100 ± 0.000 (2/3)" in text


def test_seeds_on_one_split_are_replicates(make_sweep, said):
    rows = [
        {"split": 0, "seed": seed, "method": method, "seconds": 1.0, "log_likelihood": value}
        for method, values in (("a", [-1.0, -1.02, -0.98]), ("b", [-2.0, -2.01, -2.02]))
        for seed, value in enumerate(values)
    ]
    text = said(make_sweep(rows))
    assert "For prediction, a is best" in text and "-1.000 ± 0.012" in text and "(3 seeds)" in text
    assert "No ranking for prediction" in said(make_sweep(rows[::3]))


def test_a_reference_that_raised_counts_as_failed(make_sweep, said):
    study = make_sweep([{"split": 0, "method": "reference", "status": "failed", "reason": "Broken."}])
    assert "References: 1 failed." in said(study)
    assert "Broken." in reports.render_page(study)


def read_exports(study):
    reports.write_report(study)
    return [(study.folder / f"leaderboard.{suffix}").read_text("utf-8") for suffix in ("md", "tex")]


def test_a_noisy_method_is_not_marked_above_a_better_one(make_sweep, tmp_path):
    errors = {"good": [0.1, 0.11, 0.114], "poor": [0.67, 0.68, 0.681], "noisy": [2.0, 5.0, 7.283]}
    rows = [
        {"split": split, "method": method, "seconds": 1.0, "uncertainty_error": error}
        for method, values in errors.items()
        for split, error in enumerate(values)
    ]
    markdown, latex = read_exports(make_sweep(rows, tmp_path))
    assert "| **0.108 ± " in markdown and "| 0.677 ± " in markdown and "| 4.761 ± " in markdown
    assert latex.count(r"\textbf") == 1 and r"\textit" not in latex


def test_exports_state_convergence_and_the_row_limit(make_sweep, tmp_path):
    rows = [
        {"split": split, "method": method, "seconds": 1.0, "log_likelihood": -1.0, "converged": converged}
        for method, flags in (("a", [True, True]), ("b", [True, False]))
        for split, converged in enumerate(flags)
    ]
    study = make_sweep(rows, tmp_path)
    study.record["study"] = 'data = [{ path = "my.csv", name = "table", rows = 200 }]'
    markdown, latex = read_exports(study)
    assert "| fits | not converged |" in markdown and "| b | 2/2 | 1 |" in markdown
    assert "Unconverged fits are included: b (1 of 2)." in latex
    assert "(--rows 200)" in markdown and "at most 200 rows" in latex.split(r"\caption")[1]


@pytest.mark.parametrize("columns", [{"log_likelihood_mc_se": 0.08}, {}], ids=["measured", "release 0.1"])
def test_splits_do_not_average_out_the_monte_carlo_error_of_one_seed(make_sweep, said, columns):
    rows = [
        {"split": split, "method": method, "seconds": 1.0, "draws": 40, "log_likelihood": value - split}
        | columns
        for method, value in (("a", -1.0), ("b", -1.1))
        for split in range(20)
    ]
    assert "For prediction, no method is shown to be best" in said(make_sweep(rows))
    seeds = [row | {"seed": seed} for row in rows for seed in range(16)]
    assert "For prediction, a is best" in said(make_sweep(seeds))


def test_exports_take_labels_literally(make_sweep, tmp_path):
    label = r"=a_b|<i>$5%\x{~}"
    rows = [
        {"split": split, "method": method, "seconds": 1.0, "log_likelihood": value - split}
        for method, value in ((label, -1), ("[x]--y", -2))
        for split in (0, 1)
    ]
    reports.write_report(make_sweep(rows, tmp_path))
    csv, markdown, latex = (
        (tmp_path / f"leaderboard.{end}").read_text("utf-8") for end in ("csv", "md", "tex")
    )
    assert f",'{label}," in csv
    assert r"| =a\_b\|\<i\>\$5%\\x{\~} | 2/2 | **-1.500 ± 0.500** |" in markdown
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\$5\%\textbackslash{}x\{\textasciitilde{}\} &" in latex
    assert r"\textbf{$-$1.500 $\pm$ 0.500}" in latex and "\n{[}x]-{}-y &" in latex
    assert latex.isascii()
