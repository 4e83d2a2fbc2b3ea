import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ppl_compare import load


def test_the_default_run(cli):
    status, said = cli("run")
    run = load("runs/opposite")
    assert status == 0 and "certified" in said and Path("runs/opposite/report.html").exists()
    assert len(run.scores) == 8 and run.scores["converged"].all()
    rows = run.rows("reference")
    assert rows["uncertainty_sd"].corr(rows["risk_sd"], method="spearman") < -0.5
    assert run.scores[["uncertainty_error", "follows_risk", "truth_coverage_90"]][1:].notna().all(axis=None)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --methods dropuot", "Did you mean 'dropout'"),
        ("run --methods dropout:rat=0.1", "Did you mean 'rate'"),
        ("run --methods dropout:rate=1", "below 1"),
        ("run --methods vi,vi", "twice"),
        ("run --hiden 3", "Did you mean --hidden"),
        ("run --hidden 2.5", "whole numbers"),
        ("run --seed -1", "--seed"),
        ("run oposite", "Did you mean 'opposite'"),
        ("run absent.csv --target y", "absent.csv"),
        ("run table.csv --target yy", "Did you mean 'y'"),
        ("run table.csv --target y,y", "named twice"),
        ("run table.csv --target y --model absent.py:model", "absent.py"),
        ("run table.csv --target y --out table.csv", "is a file"),
        ("report .", "not a run"),
        ("probe nois", "Did you mean 'noise'"),
        ("bandit whee", "Did you mean 'wheel'"),
        ("bandit --steps 0", "--steps"),
        ("bandit wheel --delta 1.5", "--delta"),
        ("sweep absent.toml", "absent.toml"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(cli, table, words, cause):
    status, said = cli(*words.split())
    assert status == 2 and cause in said and not Path("runs").exists()


def test_list_needs_no_heavy_library():
    code = "import sys; from ppl_compare.cli.main import main; main(['list']); print(*sys.modules)"
    said = subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()
    assert {"opposite", "randomized-prior", "members=40", "uci:boston,"} <= set(said)
    assert not {"jax", "pandas", "scipy"} & set(said)


def test_a_cache_folder_that_cannot_be_made_stops_nothing(cli, table, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(table / "cache"))
    assert cli("run", table, "--target", "y", "--hidden", 0, "--methods", "map")[0] == 0


@pytest.mark.parametrize(
    ("file", "target"),
    [
        ("messy/auto-mpg.data", "1"),
        ("messy/penguins_raw.csv", "body mass (g)"),
        ("messy/winequality-red.csv", "quality"),
        ("classification/wine_cultivar.csv", "-1"),
    ],
)
def test_public_tables_run(cli, shared_data, file, target):
    path = shared_data / file
    target = pd.read_csv(path).columns[-1] if target == "-1" else target
    assert cli("run", path, "--target", target, "--hidden", 0, "--methods", "map", "--out", "run")[0] == 0
    run = load("run")
    scores = run.scores.iloc[0]
    assert (
        scores["accuracy"] > 0.9 if "accuracy" in scores else scores["rmse"] < 0.9 * run.dataset.test.y.std()
    )
