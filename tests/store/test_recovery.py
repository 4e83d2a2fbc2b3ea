"""A kill or a damaged file loses no other result, and the same command repairs the directory."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ppl_compare import UserError, load

TABLES = {"run": "predictions.csv", "probe": "probes.csv", "bandit": "regret.csv", "sweep": "leaderboard.csv"}


def truncate(path):
    os.truncate(path, Path(path).stat().st_size // 2)


def list_fits(directory):
    return sorted(path for path in Path(directory).glob("[fp]*/*") if path.suffix in (".nc", ".npz"))


def read_numbers(kind):
    return pd.read_csv(Path("out", TABLES[kind])).filter(regex="^(?!.*seconds)")


def record_snapshots(patch, directory):
    """Copy `directory` before each rename and deletion. A copy is what a kill at that point would leave."""
    snapshots = []

    def wrap(function):
        def copy_and_call(*arguments, **options):
            if directory in str(arguments[0]) or "dir_fd" in options:
                snapshots.append(shutil.copytree(directory, f"snapshot-{len(snapshots)}"))
            return function(*arguments, **options)

        return copy_and_call

    for name in ("rename", "replace", "unlink"):
        patch.setattr(os, name, wrap(getattr(os, name)))
    return snapshots


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_kill_at_any_point_of_an_overwrite_leaves_whole_results_and_resumes(
    cli, commands, monkeypatch, read_files, has_manifest
):
    old_command = (*commands["bandit"], "--methods", "uniform,exact")
    new_command = (*commands["bandit"], "--methods", "uniform", "--seed", 1, "--overwrite")
    cli(*old_command, "--out", "results")
    if not has_manifest:
        for name in (".ppl_compare", "figures"):
            shutil.rmtree(Path("results", name))
        Path("results/report.html").unlink()
    expected = {0: load("results").tables["regret"]}
    with monkeypatch.context() as patch:
        snapshots = record_snapshots(patch, "results")
        assert cli(*new_command, "--out", "results")[0] == 0
    expected[1], seeds = load("results").tables["regret"], []
    for snapshot in snapshots:
        result = load(snapshot)
        seeds.append(result.record["seed"])
        pd.testing.assert_frame_equal(result.tables["regret"], expected[seeds[-1]])
        assert cli(*new_command, "--out", snapshot)[0] == 0
        pd.testing.assert_frame_equal(load(snapshot).tables["regret"], expected[1])
        assert read_files(snapshot).keys() == read_files("results").keys()
    assert seeds == sorted(seeds) and seeds.count(0) > 10 and seeds.count(1) > 5


@pytest.mark.parametrize("has_old_run", [True, False])
def test_an_interrupted_overwrite_keeps_the_old_run_and_its_own_finished_fits(
    cli, commands, read_files, has_old_run
):
    Path("stop.py").write_text(
        "import os\nfrom noise import Noise\nclass Stop(Noise):\n    def fit(self, *arguments):\n"
        "        if not os.path.exists('continue'): raise KeyboardInterrupt\n"
        "        return super().fit(*arguments)\n"
    )
    if has_old_run:
        cli(*commands["run"], "--out", "out")
    expected = read_files("out")
    command = (*commands["run"], "--methods", "noise.py:Noise,stop.py:Stop", "--seed", 1, "--overwrite")
    assert cli(*command, "--out", "out")[0] == 130
    assert read_files("out").items() > expected.items()
    assert load("out").record["seed"] == (0 if has_old_run else 1)
    Path("continue").touch()
    status, output = cli(*command, "--out", "out")
    assert status == 0 and "noise.py:Noise: kept" in output
    assert list(load("out").fits) == ["noise.py:Noise", "stop.py:Stop"] and len(list_fits("out")) == 2
    assert "kept" not in cli(*command, "--out", "out")[1]


def test_an_overwrite_in_which_every_method_fails_keeps_the_old_run(cli, commands, read_files):
    cli(*commands["run"], "--out", "out")
    expected = read_files("out")
    status, output = cli(
        *commands["run"], "--methods", "noise.py:Noise:draws=-1", "--out", "out", "--overwrite"
    )
    assert status == 2 and "No method could be fitted" in output
    assert read_files("out").items() > expected.items() and len(load("out").fits) == 2


@pytest.mark.parametrize("kind", TABLES)
def test_resuming_refits_only_the_damaged_fit(cli, commands, kind):
    assert cli(*commands[kind], "--out", "out")[0] == 0
    expected, (damaged, *intact) = read_numbers(kind), list_fits("out")
    times = [path.stat().st_mtime_ns for path in intact]
    truncate(damaged)
    Path("out", TABLES[kind]).unlink()
    status, output = cli(*commands[kind], "--out", "out")
    assert status == 0 and f"{damaged} cannot be read" in output
    assert [path.stat().st_mtime_ns for path in intact] == times and list_fits("out") == [damaged, *intact]
    pd.testing.assert_frame_equal(read_numbers(kind), expected)


@pytest.mark.parametrize("kind", TABLES)
def test_any_truncated_file_is_a_clear_error_at_most_and_is_repaired_without_refitting(cli, commands, kind):
    cli(*commands[kind], "--out", "out")
    expected, fits = read_numbers(kind), {path: path.stat().st_mtime_ns for path in list_fits("out")}
    paths = [*Path("out").glob("*.[cjn]*"), *Path("out").glob("scores/*")]
    assert Path(f"out/{kind}.json") in paths
    for path in paths:
        truncate(path)
        status, output = cli("report", "out")
        is_derived = path.stem in ("predictions", "leaderboard") or "scores" in path.parts
        if is_derived or (kind, path.name) == ("run", "scores.csv"):
            assert status == 0, path
        else:
            assert status == 2 and path.name in output and "Repeat the command" in output
        assert cli(*commands[kind], "--out", "out")[0] == 0 and cli("report", "out")[0] == 0
        pd.testing.assert_frame_equal(read_numbers(kind), expected)
    assert {path: path.stat().st_mtime_ns for path in list_fits("out")} == fits


def test_a_damaged_fit_blocks_only_its_own_predictions(cli, copy_stored, root):
    table = root / "tests/studies/stored/1/table.csv"
    truncate(copy_stored("run") / "fits/reference.nc")
    assert cli("predict", "out", table, "--method", "laplace:draws=20")[0] == 0
    for method in ((), ("--method", "reference")):  # no other fit may stand in for the reference
        status, output = cli("predict", "out", table, *method)
        assert status == 2 and "reference.nc cannot be read" in output and "method,row" not in output
    run = load("out")
    assert "reference" not in list(run.scores["method"]) and "missing or damaged" in run.report


def test_one_changed_byte_in_a_fits_draws_is_detected(cli, commands):
    cli(*commands["run"], "--out", "out")
    run, path = load("out"), Path("out/fits/noise.py%3ANoise.nc")
    content = bytearray(path.read_bytes())
    content[content.index(run.fits["noise.py:Noise"]["posterior"]["f"].to_numpy().tobytes()[:16])] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="cannot be read"):
        load("out").predict(np.zeros((1, 2)), "noise.py:Noise")


def test_damaged_external_draws_can_be_scored_again(cli, commands):
    cli(*commands["run"], "--out", "out")
    rows = load("out").dataset.test.index
    np.savez("theirs.npz", f=np.random.default_rng(0).normal(size=(8, len(rows))), noise_sd=1.0, row=rows)
    cli("score", "out", "theirs.npz")
    truncate("out/fits/theirs.nc")
    assert cli("score", "out", "theirs.npz")[0] == 0
    assert cli(*commands["run"], "--out", "out")[0] == 0 and "theirs" in load("out").fits


def test_a_probe_with_one_more_method_fits_only_that_method(cli, commands):
    cli(*commands["probe"], "--methods", "noise.py:Noise", "--out", "out")
    before = {path: path.stat().st_mtime_ns for path in list_fits("out")}
    assert "6 fits are kept" in cli(*commands["probe"], "--out", "out")[1]
    after, resumed = {path: path.stat().st_mtime_ns for path in list_fits("out")}, read_numbers("probe")
    assert before.items() < after.items() and len(after) == 9
    cli(*commands["probe"], "--out", "out", "--overwrite")
    pd.testing.assert_frame_equal(read_numbers("probe"), resumed)


def test_fits_in_other_standardised_units_are_not_resumed(cli, commands):
    cli(*commands["run"], "--out", "out")
    record = json.loads(Path("out/run.json").read_text())
    record["scaling"]["y_sd"] *= 2
    Path("out/run.json").write_text(json.dumps(record))
    status, output = cli(*commands["run"], "--out", "out")
    assert status == 2 and "another scaling" in output
    assert json.loads(Path("out/run.json").read_text()) == record
