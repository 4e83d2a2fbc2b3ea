"""Only files in the manifest are replaced or deleted."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ppl_compare import UserError, load

KINDS = ("run", "probe", "bandit", "sweep")
USER_FILES = (
    "figures/mine.pdf",
    "figures/cost.pdf",
    "fits/mine.nc",
    "fits/noise.py%3ANoise.nc",
    "plays/mine.npz",
    "plays/uniform.npz",
    "leaderboard.py",
    "manifest.json",
)


def write_user_files(names):
    for name in names:
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text("mine")
    return dict.fromkeys(names, b"mine")


def save_draws(path, run):
    f = np.random.default_rng(0).normal(size=(8, len(run.dataset.test.y)))
    np.savez(path, f=f, noise_sd=1.0, row=run.dataset.test.index)


@pytest.mark.parametrize("kind", KINDS)
def test_user_files_survive_every_write(cli, commands, read_files, kind):
    expected = write_user_files(USER_FILES)
    overwrite = () if kind == "sweep" else ("--overwrite", "--seed", 1)
    for arguments in ((*commands[kind], "--out", "out"), (*commands[kind], "--out", "out", *overwrite)):
        assert cli(*arguments)[0] == 0
    status, output = cli("report", "out")
    assert status == 0 and "cost.pdf is not written" in output
    assert read_files("out").items() > expected.items()
    assert load("out").record.get("seed", 1) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_no_command_touches_another_commands_directory(cli, commands, read_files, kind):
    assert cli(*commands[kind], "--out", "out")[0] == 0
    expected = read_files("out")
    for other in set(KINDS) - {kind}:
        for overwrite in [()] if other == "sweep" else [(), ("--overwrite",)]:
            status, output = cli(*commands[other], "--out", "out", *overwrite)
            assert status == 2 and f"holds a {kind}" in output
    for command in ("score", "predict") if kind != "run" else ():
        assert cli(command, "out", "table.csv")[0] == 2
    assert read_files("out") == expected and not any(":" in name for name in expected)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("run", "run.json"),
        ("run", "data.npz"),
        ("run", "report.html"),
        ("run", "fits"),
        ("probe", "curves.csv"),
        ("bandit", "summary.csv"),
        ("sweep", "leaderboard.md"),
    ],
)
def test_a_user_file_with_a_required_name_is_refused_before_any_work(cli, commands, read_files, kind, name):
    expected = write_user_files([name])
    status, output = cli(*commands[kind], "--out", "out", *["--overwrite"] * (kind != "sweep"))
    assert status == 2 and name in output and read_files("out") == expected


@pytest.mark.parametrize("source", ["out/predictions.csv", "link.csv"])
def test_an_input_is_not_replaced_even_if_it_is_a_stored_result(cli, commands, read_files, source):
    cli(*commands["run"], "--out", "out")
    shutil.copy("table.csv", "out/predictions.csv")
    Path("link.csv").symlink_to("out/predictions.csv")
    expected = read_files("out")
    status, output = cli("run", source, *commands["run"][2:], "--out", "out", "--overwrite")
    assert status == 2 and "is an input" in output and read_files("out") == expected


@pytest.mark.parametrize("kind", ["run", "bandit"])
def test_overwriting_a_directory_without_a_manifest_removes_only_its_results(
    cli, commands, read_files, copy_stored, kind
):
    old_fits = {name for name in read_files(copy_stored(kind)) if "%3A" in name}
    expected = write_user_files(["fits/mine.nc", "plays/mine.npz", "figures/maps.pdf", "figures/regret.pdf"])
    assert cli(*commands[kind], "--out", "out", "--overwrite")[0] == 0
    assert read_files("out").items() > expected.items()
    assert old_fits and not old_fits & read_files("out").keys()


@pytest.mark.parametrize("kind", ["bandit", "sweep"])
def test_a_report_without_a_manifest_is_recognised_by_its_content(cli, copy_stored, kind):
    copy_stored(kind)
    write_user_files(["report.html"])
    assert cli("report", "out")[0] == 2 and Path("out/report.html").read_text() == "mine"
    Path("out/report.html").unlink()
    assert cli("report", "out")[0] == 0
    shutil.rmtree("out/.ppl_compare")
    status, output = cli("report", "out")
    assert status == 0 and "not written" not in output


def test_a_manifest_cannot_name_a_file_outside_its_directory(cli, commands, table):
    cli(*commands["run"], "--out", "out")
    path = Path("out/.ppl_compare/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["names"] += ["../table.csv", "fits/../../study.toml", str(Path("noise.py").absolute())]
    path.write_text(json.dumps(manifest))
    assert cli(*commands["bandit"], "--out", "out", "--overwrite")[0] == 2
    assert cli(*commands["run"], "--out", "out", "--overwrite")[0] == 0
    assert all(map(os.path.exists, ["table.csv", "study.toml", "noise.py"]))


def test_a_directory_emptied_except_for_hidden_files_is_free(cli, commands):
    cli(*commands["run"], "--out", "out")
    for path in Path("out").glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert cli(*commands["bandit"], "--out", "out")[0] == 0 and load("out").kind == "bandit"


def test_score_replaces_neither_its_input_nor_another_fit(cli, commands):
    cli(*commands["run"], "--out", "out")
    stale = load("out")
    expected = write_user_files(["fits/theirs.nc"])
    save_draws("theirs.npz", stale)
    assert cli("score", "out", "theirs.npz")[0] == 0
    stale.add_draws("theirs.npz", "THEIRS")
    run = load("out")
    assert list(run.fits)[2:] == ["theirs", "THEIRS"] and list(stale.fits) == list(run.fits)
    assert len({entry["file"].casefold() for entry in run.record["methods"].values()}) == 4
    assert Path("out/fits/theirs.nc").read_bytes() == expected["fits/theirs.nc"]


def test_a_result_that_was_replaced_on_disk_writes_nothing(cli, commands, read_files):
    cli(*commands["run"], "--out", "out")
    stale = load("out")
    save_draws("theirs.npz", stale)
    cli(*commands["run"], "--out", "out", "--overwrite", "--seed", 1)
    expected = read_files("out")
    for write in (stale.write_report, lambda: stale.add_draws("theirs.npz")):
        with pytest.raises(UserError, match="now holds other results"):
            write()
    assert read_files("out") == expected


def test_predict_replaces_only_an_ordinary_csv_file(cli, commands, read_files):
    for kind in ("run", "bandit"):
        cli(*commands[kind], "--out", kind)
    Path("run/scores.csv").unlink()
    Path("notes.csv").write_text("mine")
    Path("link.csv").symlink_to("notes.csv")
    Path("run-link").symlink_to("run")
    Path("hard.csv").hardlink_to("table.csv")
    os.mkfifo("pipe.csv")
    expected = read_files(".")
    for out, cause in {
        "run/run.json": "stored results",
        "run/scores.csv": "stored results",
        "run-link/fits/../predictions.csv": "stored results",
        "run/.ppl_compare/new.csv": "stored results",
        "bandit/regret.csv": "stored results",
        "./table.csv": "is an input",
        "hard.csv": "is an input",
        "link.csv": "symbolic link",
        "pipe.csv": "not a regular file",
        "run": "not a regular file",
        "new.XLSX": "CSV",
        "new.parquet": "CSV",
        "new.csv.gz": "CSV",
        "": "empty",
    }.items():
        status, output = cli("predict", "run", "table.csv", "--out", out, "--overwrite")
        assert status == 2 and cause in output, out
    assert read_files(".") == expected
    for out in ("notes.csv", "run/mine.csv"):
        assert cli("predict", "run", "table.csv", "--out", out, "--overwrite")[0] == 0
        assert Path(out).read_text().startswith("method,row,")
