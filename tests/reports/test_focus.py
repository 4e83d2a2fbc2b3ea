"""`report --focus`, the LaTeX table, ablation curves and PDF fonts."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppl_compare import UserError, files, reports
from ppl_compare.models.families import FAMILIES, Observation
from ppl_compare.reports import ReportOptions, run_focus, sweep_focus
from ppl_compare.reports.ablation import find_ablations
from ppl_compare.reports.score_columns import ScoreColumn, select_score_columns
from ppl_compare.reports.sweep import build_document
from ppl_compare.scores.mixture import Mixture
from ppl_compare.scores.paired_tests import adjust_p_values
from ppl_compare.studies import trees
from ppl_compare.studies.evaluation import build_test_groups

LOG_LIKELIHOOD = ScoreColumn("log_likelihood", "higher")
SPECIAL_LABEL = r"=a_b|<i>$5%\x{~}^&#`[é β 模型 þ"


def create_rows(offsets, split_count=6, seed_count=1, rng=None, seed_sd=0.0, **constants):
    """Scores with a split effect, noise, and with `seed_sd` an error that a seed repeats on all splits."""
    rng = rng or np.random.default_rng(0)
    difficulty, rows = rng.normal(size=split_count), []
    for method, offset in offsets.items():
        seed_effects = seed_sd * rng.normal(size=seed_count)
        for split, seed in np.ndindex(split_count, seed_count):
            value = difficulty[split] + offset + seed_effects[seed] + 0.1 * rng.normal()
            row = {"split": split, "seed": seed, "method": method, "seconds": 1.0, "log_likelihood": value}
            rows.append(row | {"random_seed": seed if seed_sd else 100 * split + seed} | constants)
    return rows


def read_export(study, name, options):
    path = study.folder / name
    files.write(path, build_document(study, options).exports[name])
    return files.read_csv(path, ("method",)).set_index("method")


def get_values(rows, method):
    return np.array([row["log_likelihood"] for row in rows if row["method"] == method])


@pytest.mark.parametrize(("split_count", "seed_count", "data"), [(6, 2, "gap"), (1, 3, "table")])
def test_independent_replicates_agree_with_scipy(make_sweep, tmp_path, split_count, seed_count, data):
    rows = create_rows({"mine": 0, "a": -0.5, "b": 0.1}, split_count, seed_count, data=data)
    study = make_sweep(rows, tmp_path)
    study.record["study"] = f'data = ["{data}"]'
    pairwise = read_export(study, "pairwise.csv", ReportOptions("mine"))
    assert list(pairwise)[:6] == ["score", "difference", "lower", "upper", "p_value", "table"]
    mine, *others = (
        get_values(rows, method).reshape(-1, seed_count if split_count > 1 else 1).mean(1)
        for method in ("mine", "a", "b")
    )
    tests = [stats.ttest_rel(mine, other) for other in others]
    assert list(pairwise["p_value"]) == pytest.approx([2 * tests[0].pvalue, tests[1].pvalue])
    np.testing.assert_allclose(pairwise[["lower", "upper"]], [test.confidence_interval() for test in tests])


def test_overlapping_splits_have_nadeau_and_bengios_variance(make_sweep, tmp_path):
    rows = create_rows({"mine": 0, "a": -0.2})
    row = read_export(make_sweep(rows, tmp_path), "pairwise.csv", ReportOptions("mine")).loc["a"]
    test = stats.ttest_rel(get_values(rows, "mine"), get_values(rows, "a"))
    assert row["plain_t_test_p_value"] == pytest.approx(test.pvalue)
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(test.statistic / np.sqrt(1 + 6 * 0.2 / 0.8), 5))


def test_holms_adjustment_is_monotone_and_ignores_missing_tests():
    adjusted = adjust_p_values(pd.Series([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.9])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split_count", "seed_count", "seed_sd"), [(5, 1, 0), (1, 3, 0), (10, 3, 0.1), (10, 1, 0.1)]
)
def test_copies_of_one_method_differ_in_at_most_5_percent_of_sweeps(split_count, seed_count, seed_sd):
    rng, trial_count, rejection_count = np.random.default_rng(0), 300, 0
    constants = {"table": "table", "status": "done", "log_likelihood_mc_se": seed_sd}
    for _ in range(trial_count):
        rows = create_rows(dict.fromkeys("abc", 0), split_count, seed_count, rng, seed_sd, **constants)
        pairwise = sweep_focus.compute_pairwise(pd.DataFrame(rows), "a", [LOG_LIKELIHOOD], {"table": 0.0})
        rejection_count += (pairwise["p_value"] < 0.05).any()
    assert rejection_count <= stats.binom.ppf(0.995, trial_count, 0.05)


def test_ranks_across_tables_and_their_sign_test(make_sweep, tmp_path):
    rows = [
        row
        for index in range(7)
        for row in create_rows({"mine": 0, "a": -2, "b": 1 if index < 2 else -1, "c": 5}, 2, data=f"t{index}")
    ]
    rows[-1] |= {"status": "failed", "reason": "Singular.", "log_likelihood": np.nan}
    ranks = read_export(make_sweep(rows, tmp_path), "ranks.csv", ReportOptions("mine"))
    assert dict(ranks["mean_rank"]) == pytest.approx({"mine": 9 / 7, "b": 12 / 7, "a": 3})
    assert ranks.at["a", "p_value"] == pytest.approx(2 * stats.binomtest(7, 7).pvalue)
    assert ranks.at["b", "p_value"] == pytest.approx(stats.binomtest(5, 7).pvalue)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ReportOptions("mien"), "Unknown --focus label 'mien'. Did you mean 'mine'"),
        (ReportOptions("mine", "log_liklihood"), "Unknown score 'log_liklihood'. Did you mean"),
        (ReportOptions(None, "accuracy"), "No method has a value of accuracy"),
    ],
)
def test_an_unknown_label_or_score_is_a_clear_error(make_sweep, make_run, options, message):
    for result in (make_sweep(create_rows({"mine": 0, "a": 1})), make_run({"mine": {}, "a": {}}, None)):
        with pytest.raises(UserError, match=message):
            reports.render_text(result, options)


def test_a_run_is_compared_by_test_row(make_run, tmp_path):
    run = make_run({"mine": {}, "shifted": {"shift": 0.8, "size": 0.3, "draws": 201}}, folder=tmp_path)
    names = ["log_likelihood", "uncertainty_error", "rmse", "crps"]
    reports.write_report(run, options=ReportOptions("mine", names))
    pairwise = pd.read_csv(tmp_path / "pairwise.csv").set_index(["method", "score"])
    scores, rows = run.scores.set_index("method")[names], pairwise.loc["shifted"]
    np.testing.assert_allclose(rows["difference"], scores.loc["mine"] - scores.loc["shifted"], rtol=1e-6)
    assert (rows["p_value"] < 0.01).all() and ("reference", "uncertainty_error") not in pairwise.index
    test = stats.ttest_rel(*(run.rows(label)["log_likelihood"] for label in ("mine", "shifted")))
    # The Monte Carlo error of 200 draws widens SciPy's interval slightly.
    ratio = (rows["upper"] - rows["lower"])["log_likelihood"] / np.ptp(test.confidence_interval())
    assert 1 < ratio < 1.1


def test_a_report_without_focus_deletes_the_stale_comparison(make_sweep, tmp_path):
    study = make_sweep(create_rows({"mine": 0, "a": 1}), tmp_path)
    reports.write_report(study, options=ReportOptions("mine"))
    assert (tmp_path / "pairwise.csv").exists()
    reports.write_report(study)
    assert not (tmp_path / "pairwise.csv").exists()


def test_an_ablation_holds_the_other_options_fixed():
    labels = ["m.py:M:a=1:b=x", "m.py:M:a=2:b=x", "m.py:M:a=2:b=y", "vi:rank=3", "map"]
    board = pd.DataFrame({"method": labels, "model": "model", "table": "t", "data": "t", "split_kind": "gap"})
    ablations = {
        name: rows[["curve", "value"]].values.tolist() for name, rows in find_ablations(board).items()
    }
    assert ablations == {
        "a": [["m.py:M:b=x", "1"], ["m.py:M:b=x", "2"]],
        "b": [["m.py:M:a=2", "x"], ["m.py:M:a=2", "y"]],
    }


@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs pdflatex")
@pytest.mark.parametrize(("packages", "table_count"), [("booktabs", 1), ("booktabs,graphicx", 9)])
def test_the_latex_table_compiles_and_fits_the_page(make_sweep, tmp_path, packages, table_count):
    offsets = {"mine": 0, SPECIAL_LABEL: -3, "*": 3}
    rows = [row for index in range(table_count) for row in create_rows(offsets, data=f"100%_{index}")]
    study = make_sweep(rows)
    study.record["name"] = "my {study}"
    table = build_document(study, ReportOptions("mine")).exports["leaderboard.tex"]
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{table}\\end{{document}}", "utf-8")
    options = {"cwd": tmp_path, "capture_output": True, "encoding": "utf-8", "errors": "replace"}
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], **options)
    assert process.returncode == 0 and "Overfull" not in process.stdout, process.stdout
    assert r"\newlabel{tab:my-study}" in (tmp_path / "paper.aux").read_text()
    text = " ".join(subprocess.run(["pdftotext", "paper.pdf", "-"], **options).stdout.split())
    assert "standard error over 6 random splits" in text and r"|<i>$5%\x{" in text and "U+6A21" in text
    assert text.count("†") == text.count("‡") == table_count + 1


@pytest.mark.skipif(not shutil.which("pdffonts"), reason="needs pdffonts")
def test_a_grid_gives_an_ablation_figure_and_figures_embed_their_fonts(make_sweep, tmp_path):
    reports.write_report(make_sweep(create_rows({"a:members=2": 0, "a:members=40": 1}), tmp_path))
    for name in ("ablation-members", "cost"):
        output = subprocess.check_output(["pdffonts", tmp_path / "figures" / f"{name}.pdf"], text=True)
        fonts = output.splitlines()[2:]
        assert fonts and all("TrueType" in line and line.split()[-5] == "yes" for line in fonts), output


@pytest.mark.slow
def test_exact_copies_in_a_run_differ_in_at_most_5_percent_of_runs(make_run):
    run, rng = make_run({"a": {}, "b": {}}, rows=100), np.random.default_rng(0)
    x, trial_count, tests = run.dataset.test.x[:, 0], 60, []
    names = ["log_likelihood", "uncertainty_error", "rmse", "crps"]
    columns = select_score_columns(run.scores, {}, names)

    def create_fit(label, draw_count, chain_count=1):
        # Lines, so that a draw's error is shared by all rows and does not average out over them.
        f = x + rng.normal(0, 0.2, (draw_count, 2)) @ np.stack([np.ones_like(x), x])
        mixture = Mixture(FAMILIES["normal"], Observation(f, np.full_like(f, 0.5)))
        groups = build_test_groups(run.dataset, mixture.at, (chain_count, draw_count // chain_count))
        return trees.build_tree(groups, run.info(label))

    for _ in range(trial_count):
        run.fits = {"reference": create_fit("reference", 400, 4)} | {k: create_fit(k, 40) for k in "ab"}
        run.scores = run.compute_scores()
        tests += [row for row in run_focus.compare_methods(run, "a", columns) if row["method"] == "b"]
    tests = pd.DataFrame(tests)
    rejection_counts = (tests["unadjusted_p_value"] < 0.05).groupby(tests["score"]).sum()
    assert len(rejection_counts) == 4 and rejection_counts.max() <= stats.binom.ppf(0.995, trial_count, 0.05)
