import json
import platform
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ppl_compare import UserError, compare, files, load

STORED = Path(__file__).parent / "stored"
LINE = ("--target", "y", "--hidden", "0")
OWN_MODEL = """
import numpyro, numpyro.distributions as dist
open("loaded", "w").close()
def model(x, y=None):
    w = numpyro.sample("w", dist.Normal().expand((x.shape[1],)).to_event())
    numpyro.sample("y", dist.Normal(x @ w, 0.3), obs=y)
"""


@pytest.fixture
def run(table, tmp_path):
    return compare(
        table, target="y", hidden=0, methods="reference:ess=500,dropout:rate=0.1", out=tmp_path / "run"
    )


def test_the_files_hold_what_the_design_promises(run):
    import arviz

    assert json.loads((run.folder / "run.json").read_text())["reference"]["status"] == "certified"
    columns = ["method", "row", "mean", "uncertainty_sd", "risk_sd", "lower", "upper"]
    assert list(pd.read_csv(run.folder / "predictions.csv")) == columns
    for name, label in (("reference", "reference:ess=500"), ("dropout%3Arate=0.1", "dropout:rate=0.1")):
        posterior = arviz.from_netcdf(run.folder / "fits" / f"{name}.nc").posterior
        assert posterior["f"].dims == ("chain", "draw", "row") and "w_out" in posterior
        np.testing.assert_allclose(posterior["f"].std(("chain", "draw")), run.rows(label)["uncertainty_sd"])


def test_a_moved_run_predicts_by_column_name(run, table, tmp_path, cli):
    frame = pd.read_csv(table)
    table.unlink()
    shutil.move(run.folder, tmp_path / "moved")
    frame[["b", "a"]].to_csv("new.csv", index=False)
    for label in run.fits:
        assert cli("predict", "moved", "new.csv", "--method", label, "--out", "p.csv", "--overwrite")[0] == 0
        stored = run.predictions.query("method == @label").set_index("row")
        pd.testing.assert_frame_equal(
            pd.read_csv("p.csv", index_col="row").loc[stored.index, stored.columns], stored, rtol=1e-4
        )
    assert cli("predict", "moved", "new.csv", "--out", "p.csv")[0] == 2
    (tmp_path / "moved" / "report.html").unlink()
    assert cli("report", "moved")[0] == 0 and (tmp_path / "moved" / "report.html").exists()
    with pytest.raises(UserError, match="'b'"):
        load("moved").predict(frame[["a"]])


def test_chunks_do_not_change_predictions(run):
    x = np.random.default_rng(0).normal(size=(2500, 2))
    whole, some = run.predict(x), run.predict(x[2400:2403])
    np.testing.assert_allclose(whole.iloc[2400:2403, 2:-1], some.iloc[:, 2:-1], rtol=1e-4, atol=1e-5)


def test_a_refit_uses_the_test_rows_too(table):
    run = compare(table, target="y", hidden=0, noise=0.5, methods="laplace:draws=20000", test_fraction=0.75)
    before, after = (
        run.predict(np.zeros((1, 2)), refit=refit)["uncertainty_sd"][0] for refit in (False, True)
    )
    assert after == pytest.approx(0.5 / 50**0.5, rel=0.1) and before > 1.7 * after


def test_own_code_runs_only_when_named_and_unchanged(table, tmp_path, cli):
    Path("models.py").write_text(OWN_MODEL)
    own = ("--model", "models.py:model")
    assert cli("run", table, "--target", "y", *own, "--methods", "map", "--out", "run")[0] == 0
    Path("loaded").unlink()
    assert cli("predict", "run", table, *own)[0] == 0
    Path("models.py").write_text(OWN_MODEL.replace("0.3", "0.4"))
    assert cli("report", "run")[0] == 0
    status, said = cli("predict", "run", table)
    assert status == 2 and "--model" in said and not Path("loaded").exists()
    status, said = cli("predict", "run", table, *own)
    assert status == 2 and "hash differs" in said


def test_own_method_from_a_file(table, root, cli):
    label = f"{root}/inference/halves.py:Halves:members=5"
    assert cli("run", table, *LINE, "--methods", label, "--out", "run")[0] == 0
    assert load("run").scores["draws"][0] == 5
    assert cli("predict", "run", table, "--method", label, "--refit")[0] == 0


def test_own_method_from_an_entry_point(table, root, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ppl_compare.methods]\nhalves = halves:Halves\n")
    for folder in (tmp_path, root / "inference"):
        monkeypatch.syspath_prepend(folder)
    assert compare(table, target="y", hidden=0, methods="halves:members=3").scores["draws"][0] == 3


@pytest.mark.parametrize("suffix", ["npz", "nc"])
def test_draws_from_elsewhere_are_scored_only_at_the_same_rows(run, suffix, cli):
    posterior = run.fits["reference:ess=500"]["posterior"].to_dataset()[["f", "noise_sd"]]
    mean = posterior["f"].mean(("chain", "draw"))
    posterior["f"] = (posterior["f"] - mean) * 2 + mean

    def score(draws: xr.Dataset):
        path = f"theirs.{suffix}"
        np.savez(path, **draws.variables) if suffix == "npz" else draws.to_netcdf(path, engine="h5netcdf")
        return cli("score", run.folder, path)

    assert "another order" in score(posterior.isel(row=slice(None, None, -1)))[1]
    assert "other rows" in score(posterior.assign_coords(row=posterior["row"] + 1))[1]
    assert score(posterior)[0] == 0
    scores = load(run.folder).scores.set_index("method").loc["theirs"]
    assert (scores["uncertainty_ratio"], scores["risk_ratio"]) == pytest.approx((2, 1))


def test_other_results_are_never_silently_overwritten(run, table, cli):
    before = (run.folder / "scores.csv").read_bytes()
    other = ("run", table, *LINE, "--methods", "map", "--out", run.folder)
    status, said = cli(*other)
    assert status == 2 and "--overwrite" in said and (run.folder / "scores.csv").read_bytes() == before
    assert cli(*other, "--overwrite")[0] == 0
    assert [path.name for path in (run.folder / "fits").iterdir()] == ["map.nc"]


def test_a_full_disk_loses_nothing(table, cli, monkeypatch):
    words, write = ("run", table, *LINE, "--methods", "map,laplace", "--out", "run"), files.write

    def full(path, content):
        if path.name == "laplace.nc":
            with files.write_atomically(path) as file:
                file.write(b"half")
                raise OSError(28, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", full)
        status, said = cli(*words)
    assert status == 2 and "No space" in said and list(load("run").fits) == ["map"]
    assert [path.name for path in Path("run/fits").iterdir()] == ["map.nc"]
    assert "map: kept" in cli(*words)[1] and list(load("run").fits) == ["map", "laplace"]


@pytest.mark.parametrize(
    ("how", "status"), [(signal.SIGKILL, -9), pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow)]
)
def test_a_stopped_run_keeps_its_finished_fits(table, tmp_path, cli, start, how, status):
    words = (
        "run",
        table,
        *LINE,
        "--methods",
        "map,reference:ess=50000:seconds=3",
        "--out",
        tmp_path / "run",
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit an ignored one
    process = start("ppl_compare", *words)
    next(line for line in process.stderr if line.startswith("map:"))
    time.sleep(1)
    process.send_signal(how)
    assert "Traceback" not in process.stderr.read() and process.wait() == status
    status, said = cli(*words)
    assert status == 0 and "map: kept" in said and len(load("run").fits) == 2


def test_a_newer_format_is_refused(run):
    (run.folder / "run.json").write_text(json.dumps(run.record | {"format": 99}))
    with pytest.raises(UserError, match="format 99.*Upgrade"):
        load(run.folder)


def test_the_run_of_format_1_opens_whole(tmp_path):
    run = load(shutil.copytree(STORED / "1" / "run", tmp_path / "run"))
    stored = pd.read_csv(run.folder / "predictions.csv")
    frame = pd.read_csv(STORED / "1" / "table.csv").iloc[run.dataset.test.index]
    assert list(run.fits) == [
        "reference",
        "dropout:rate=0.1:draws=20",
        "laplace:draws=20",
        "smoothed:members=4",
    ]
    for label in run.fits:
        expected = stored[stored["method"] == label]
        np.testing.assert_allclose(
            run.predict(frame, label)[expected.columns[2:]], expected.iloc[:, 2:], rtol=1e-3
        )
    assert run.scores["uncertainty_error"].notna().all() and "certified" in run.report


def test_the_sweep_of_format_1_opens_whole_and_needs_no_refit(tmp_path, cli):
    folder = shutil.copytree(STORED / "1", tmp_path / "1")
    stored = load(folder / "sweep")
    assert len(stored.tables["scores"]) == 4 and "laplace" in stored.report
    assert "4 fits are done and 0 to do" in cli("sweep", folder / "study.toml", "--out", folder / "sweep")[1]
    resumed = load(folder / "sweep")
    # Scores are computed again by the current release, which may add columns or change an interval.
    columns = ["data", "split", "seed", "method", "seconds", "log_likelihood", "rmse", "crps", "coverage_90"]
    pd.testing.assert_frame_equal(
        resumed.tables["scores"][columns], stored.tables["scores"][columns], rtol=1e-5
    )
    assert resumed.record["versions"] == stored.record["versions"]


def test_the_bandit_of_format_1_opens_whole_and_resumes(tmp_path, cli):
    directory = shutil.copytree(STORED / "1" / "bandit", tmp_path / "bandit")
    # 71f8773 wrote this name with a colon, which a repository cannot hold on Windows.
    (directory / "plays/smoothed%3Amembers=2.npz").rename(directory / "plays/smoothed:members=2.npz")
    stored = load(directory)
    assert len(stored.tables["regret"]) == 3 * 2 * 20 and "smoothed:members=2" in stored.report
    options = ("--steps", 20, "--seeds", 2, "--out", directory)
    status, output = cli("bandit", "arms", "--methods", "uniform,exact,smoothed:members=2,greedy", *options)
    assert status == 0 and output.count(": kept") == 3
    resumed = load(directory)
    pd.testing.assert_frame_equal(resumed.tables["regret"][:120], stored.tables["regret"])
    pd.testing.assert_frame_equal(resumed.tables["summary"][:3], stored.tables["summary"])
    provenance = resumed.record["provenance"]
    assert provenance["exact"]["versions"] == stored.record["versions"] == resumed.record["versions"]
    assert provenance["greedy"]["versions"]["python"] == platform.python_version()


def test_the_probe_of_format_1_opens_whole_and_resumes(tmp_path, cli):
    directory = shutil.copytree(STORED / "1" / "probe", tmp_path / "probe")
    stored = load(directory)
    assert len(stored.tables["probes"]) == 4 and "laplace:draws=20" in stored.report
    status, output = cli(
        "probe", "swap", "--methods", "reference:ess=100,laplace:draws=20", "--out", directory
    )
    assert status == 0 and "kept" in output and (directory / "report.html").exists()
    for name in ("probe.json", "probes.csv", "curves.csv"):
        assert (directory / name).read_bytes() == (STORED / "1" / "probe" / name).read_bytes()


def test_resuming_the_run_of_format_1_keeps_each_fits_versions(tmp_path, cli):
    directory = shutil.copytree(STORED / "1" / "run", tmp_path / "run")
    stored = load(directory)
    methods = ",".join([*stored.fits, "map"])
    options = ("--target", "y", "--hidden", 2, "--methods", methods, "--out", directory)
    for kept_count in (4, 5):
        status, output = cli("run", STORED / "1" / "table.csv", *options)
        assert status == 0 and output.count(": kept") == kept_count
        record = load(directory).record
        versions = {label: entry["provenance"]["versions"] for label, entry in record["methods"].items()}
        assert versions["reference"] == record["versions"] == stored.record["versions"]
        assert versions["map"]["python"] == platform.python_version() != record["versions"]["python"]


def test_users_text_stays_text(tmp_path):
    rng, names = np.random.default_rng(0), ["<script>x</script>", "=1+1", "$a$ 5%"]
    frame = pd.DataFrame({names[0]: rng.normal(size=60), names[1]: rng.normal(size=60), names[2]: names * 20})
    run = compare(frame, target=names[2], hidden=0, methods={"=cmd": "map"}, out=tmp_path / "run")
    assert "<script>x" not in run.report
    scores = pd.read_csv(run.folder / "scores.csv")
    assert scores["method"][0] == "'=cmd" and scores["log_likelihood"][0] < 0
    assert load(run.folder).scores["method"][0] == "=cmd" and "p_=1+1" in load(run.folder).predict(frame)


def test_a_run_opens_after_its_built_in_task_has_changed(tmp_path, monkeypatch):
    stored = compare("linear-small", methods="map", hidden=0, out=tmp_path).scores
    monkeypatch.setattr("ppl_compare.data.tasks.TEST_ROWS", 7)
    pd.testing.assert_frame_equal(load(tmp_path).scores, stored, check_dtype=False)
