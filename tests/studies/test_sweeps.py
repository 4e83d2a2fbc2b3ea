import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

from ppl_compare import UserError, load, sweep
from ppl_compare.data.dataset import Rows
from ppl_compare.models.options import ModelOptions
from ppl_compare.store.transaction import Transaction
from ppl_compare.studies.store import read_tree
from ppl_compare.studies.sweeps.groups import get_settings, iterate_groups
from ppl_compare.studies.sweeps.jobs import split_validation
from ppl_compare.studies.sweeps.plan import read_plan
from ppl_compare.studies.sweeps.run import run_sweep
from ppl_compare.studies.trees import get_info, get_table

MODEL = """
import numpyro, numpyro.distributions as dist
def model(x, y=None):
    w = numpyro.sample("w", dist.Normal().expand((x.shape[1],)).to_event())
    numpyro.sample("y", dist.Normal(x @ w, 0.3), obs=y)
"""
LINEAR_MODEL = '[model]\nhidden = [0]\nnoise = "constant"'
STUDY = """
data = [{ path = "table.csv", target = "y" }]
methods = ["reference", "smoothed:members=8", "vi"]
splits = 4
seeds = [0, 1]
[model]
model = "own.py:model"
standardize = true
"""


@pytest.fixture
def study(table, tmp_path):
    (tmp_path / "own.py").write_text(MODEL)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def run_and_get_scores(study, out, **options):
    return sweep(study, out=study.parent / out, **options).tables["scores"].filter(regex="^(?!.*seconds)")


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("fits/*.nc")}


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_numbers_and_repeats_no_fit(study, tmp_path, start):
    process = start("ppl_compare", "sweep", study, "--out", tmp_path / "killed")
    wait_until(lambda: len(get_modification_times(tmp_path / "killed")) >= 3)
    process.kill()
    process.wait()
    before = get_modification_times(tmp_path / "killed")
    assert (
        (sweep(study, out=tmp_path / "killed", dry_run=True)["state"] == "to do").sum()
        == 24 - len(before)
        > 0
    )
    resumed = run_and_get_scores(study, "killed")
    assert before.items() < get_modification_times(tmp_path / "killed").items()
    pd.testing.assert_frame_equal(resumed, run_and_get_scores(study, "whole"), check_exact=True)
    assert len(resumed) == 24 and resumed["uncertainty_error"].notna().all()


def test_a_changed_table_or_model_is_refitted_and_stale_rows_leave(study, table):
    study.write_text(
        STUDY.replace('"reference", ', "").replace(', "vi"', "").replace("splits = 4", "splits = 1")
    )
    first = run_and_get_scores(study, "out")
    (study.parent / "own.py").write_text(MODEL.replace("0.3", "3.0"))
    second = run_and_get_scores(study, "out")
    pd.read_csv(table).eval("y = 100 * y").to_csv(table, index=False)
    third = run_and_get_scores(study, "out")
    assert len(first) == len(second) == len(third) == 2
    assert (second["log_likelihood"] < first["log_likelihood"] - 1).all()
    assert list(third["rmse"]) == pytest.approx(list(100 * second["rmse"]), rel=1e-3)


@pytest.mark.slow
def test_fits_are_found_by_table_split_seed_and_label(study):
    study.write_text(
        """data = [{ path = "table.csv", target = "y", name = "007" }]
        methods = ["Ours (k)=laplace:draws=20"]
        splits = [0, 2]
        [model]
        hidden = [0]
        noise = "constant"
        prior_scale = [1, 2]"""
    )
    sweep(study, out=study.parent / "out")
    stored = load(study.parent / "out")
    assert len(stored.fits) == stored.tables["scores"]["log_likelihood"].nunique() == 4
    for row in stored.tables["scores"].itertuples():
        tree = stored.fits["007", row.split, 0, "Ours (k)", "random", row.model]
        assert get_table(tree, "test_rows")["log_likelihood"].mean() == pytest.approx(row.log_likelihood)
    assert stored.tables["scores"].groupby("split")["random_seed"].first().nunique() == 2
    with pytest.raises(KeyError, match="matches 2 fits.*prior_scale=2"):
        stored.fits["007", 2, 0, "Ours (k)"]
    assert (study.parent / "out" / "figures" / "ablation-model_prior_scale.pdf").exists()


def test_the_fits_of_a_format_1_sweep_are_found_and_read_on_demand(root, tmp_path):
    directory = shutil.copytree(root / "tests/studies/stored/1/sweep", tmp_path / "sweep")
    stored = load(directory)
    assert list(stored.fits)[-1] == ("table.csv", 1, 0, "map")
    for row in stored.tables["scores"].itertuples():
        rows = get_table(stored.fits[row.data, row.split, row.seed, row.method], "test_rows")
        assert rows["log_likelihood"].mean() == pytest.approx(row.log_likelihood)
    shutil.rmtree(directory / "fits")
    fits = load(directory).fits
    assert ("table.csv", 1, 0, "map") in fits and ("table.csv", 2, 0, "map") not in fits
    with pytest.raises(UserError, match="no unique fit of map"):
        fits["table.csv", 1, 0, "map"]


def test_a_users_score_is_added_with_no_refit_and_survives_a_rerun(root, tmp_path):
    directory = shutil.copytree(root / "tests/studies/stored/1", tmp_path / "1")
    (directory / "mine.py").write_text(
        "def mse(draws, reference, y):\n    return (draws.mean - y) ** 2\nmse.direction = 'lower'\n"
        "def spread(draws, reference, y):\n    return draws.f.std()\n"
    )
    times, stored = get_modification_times(directory / "sweep"), load(directory / "sweep")
    stored.add_scores(f"{directory}/mine.py:spread")
    assert "Spread" in load(directory / "sweep").report
    path = directory / "study.toml"
    path.write_text('scores = ["mine.py:mse"]\n' + path.read_text())
    scores = sweep(path, out=directory / "sweep").tables["scores"]
    assert list(scores["mse"]) == pytest.approx(list(scores["rmse"] ** 2), rel=1e-5)
    assert list(scores["spread"]) == list(stored.tables["scores"]["spread"])
    board = pd.read_csv(directory / "sweep" / "leaderboard.csv")
    assert board["mse_verdict"].notna().all() and "spread_verdict" not in board
    assert get_modification_times(directory / "sweep") == times


def get_model_options(record):
    return [model["options"] for model in record["models"].values()]


def test_a_resumed_sweep_keeps_its_chosen_model_and_its_defaults(study, table, monkeypatch):
    chosen_noises = []

    def choose_model(dataset, options):
        if options.noise is None:
            chosen_noises.append("constant" if chosen_noises else 0.3)
            options = replace(options, likelihood="normal", noise=chosen_noises[-1])
        return options, None

    monkeypatch.setattr("ppl_compare.studies.problem.choose_model", choose_model)
    monkeypatch.setattr("ppl_compare.studies.sweeps.run._fit_missing", fail_all_fits)
    content = 'data = [{ path = "table.csv", target = "y" }]\nmethods = ["map", "vi"]\nseeds = 2\n'
    study.write_text(content)
    with Transaction(study.parent / "out") as output:
        (first,) = get_model_options(run_sweep(study, output, None).record)
    monkeypatch.setattr(
        ModelOptions.__init__, "__defaults__", ((7,), *ModelOptions.__init__.__defaults__[1:])
    )
    study.write_text(content + "splits = 2")
    with Transaction(study.parent / "out") as output:
        resumed = get_model_options(run_sweep(study, output, None).record)
    assert first["noise"] == 0.3 and resumed == [first, first | {"noise": "constant"}]
    pd.read_csv(table).eval("y = 2 * y").to_csv(table, index=False)
    sweep(study, out=study.parent / "out", dry_run=True)
    assert len(chosen_noises) == 4  # once for each split, and again for the changed table


def fail_all_fits(groups, *arguments):
    return {key: {"status": "skipped", "reason": "Test."} for group in groups for key in group.keys.values()}


def test_a_format_1_sweep_keeps_its_normal_likelihood_on_a_0_1_target(root, tmp_path):
    directory = shutil.copytree(root / "tests/studies/stored/1", tmp_path / "1")
    frame = pd.read_csv(directory / "table.csv")
    frame.assign(y=np.arange(len(frame)) % 2).to_csv(directory / "table.csv", index=False)
    plan = read_plan(directory / "study.toml")
    old, new = (
        next(iterate_groups(plan, get_settings(record))).load_problem()
        for record in (load(directory / "sweep").record, {})
    )
    assert (old.options.likelihood, old.options.noise) == ("normal", "constant")
    assert new.dataset.encoder.classes and not old.dataset.encoder.classes


def test_a_users_model_is_validated_once_per_split(study, monkeypatch):
    calls = []
    monkeypatch.setattr("ppl_compare.studies.problem.check_model", lambda *arguments: calls.append(arguments))
    study.write_text(STUDY.replace('"reference", "smoothed:members=8", "vi"', '"map"').replace("= 4", "= 1"))
    assert list(run_and_get_scores(study, "out")["status"]) == ["done", "done"] and len(calls) == 1


def test_grids_selection_and_a_skipped_fit(study):
    study.write_text(
        """data = [{ path = "table.csv", target = "y" }]
        methods = [{ name = "map", noise = [0.01, 0.5, 50], select = true }, { name = "gp", draws = [10] }]
        [model]
        hidden = [0]
        noise = ["constant", "input"]"""
    )
    table = run_and_get_scores(study, "out").set_index(["model", "method"])
    assert table.loc[("noise=constant", "map"), "chosen"] == "map:noise=0.5"
    assert list(table["status"]) == ["done", "done", "done", "skipped"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("splits", "split", "'split'.*'splits'"),
        ('"vi"', '"vi:rnak=1"', r"methods\[2\].*'rank'"),
        ("[0, 1]", "[-1]", "`seeds`"),
        ('"y"', '"z"', "table.csv.*'z'"),
        ("[model]", "[model]\nhiden = 3", "`model`.*'hidden'"),
    ],
)
def test_a_mistake_is_reported_with_its_key_before_any_work(study, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(UserError, match=message):
        run_and_get_scores(study, "out")
    assert not (study.parent / "out").exists()


def test_a_second_sweep_on_a_directory_is_refused(study):
    with filelock.FileLock(study.parent / "out" / ".lock"), pytest.raises(UserError, match="Another command"):
        run_and_get_scores(study, "out")


@pytest.mark.slow
def test_a_lost_scheduler_is_a_clear_error_and_keeps_finished_fits(study, tmp_path, start, start_cluster):
    study.write_text(
        STUDY.replace('"reference", "smoothed:members=8", "vi"', '"map"').replace("[0, 1]", "20")
    )
    address, scheduler, _ = start_cluster(1)
    process = start("ppl_compare", "sweep", study, "--out", tmp_path / "out", "--cluster", address)
    wait_until(lambda: get_modification_times(tmp_path / "out") or process.poll() is not None)
    scheduler.kill()
    output = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and f"{address} was lost" in output and "Traceback" not in output, output
    states = sweep(study, out=tmp_path / "out", dry_run=True)["state"]
    assert 0 < (states == "done").sum() == len(get_modification_times(tmp_path / "out")) < 80


@pytest.mark.slow
def test_a_cluster_gives_the_local_numbers_though_a_worker_is_killed(study, tmp_path, start_cluster):
    from concurrent.futures import ThreadPoolExecutor

    study.write_text(STUDY.replace(', "vi"', ""))
    address, _, workers = start_cluster(2)
    with ThreadPoolExecutor(1) as pool:
        remote = pool.submit(run_and_get_scores, study, "remote", cluster=address)
        wait_until(lambda: len(get_modification_times(tmp_path / "remote")) >= 3 or remote.done())
        workers[0].kill()
        assert len(get_modification_times(tmp_path / "remote")) < 16
        pd.testing.assert_frame_equal(remote.result(), run_and_get_scores(study, "local"), check_exact=True)


def test_an_unreachable_scheduler_is_a_clear_error(study):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # held, and not listening
        with pytest.raises(UserError, match="No Dask scheduler"):
            run_and_get_scores(study, "out", cluster=f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}")


def test_the_committed_studies_are_valid(root, shared_data, monkeypatch):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(shared_data / "upstream"))
    plans = [read_plan(path) for path in Path(root / "reports").rglob("*.toml")]
    assert len(plans) >= 9 and all(plan.splits and plan.entries for plan in plans)
    for model in (model for plan in plans for model in plan.models.values()):
        noise_option = (
            "likelihood" if model.get("likelihood") == "ordinal" else "noise"
        )  # grades have no noise
        assert "model" in model or {"hidden", "activation", noise_option, "prior_scale"} <= model.keys()


def test_two_splits_with_the_same_rows_count_once(tmp_path, shared_data, monkeypatch):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(shared_data / "upstream"))
    study = 'data = ["uci:energy"]\nsplits = 0\ngap_splits = 3\nmethods = ["map"]\n' + LINEAR_MODEL
    (tmp_path / "gaps.toml").write_text(study)
    result = sweep(tmp_path / "gaps.toml", out=tmp_path / "out")
    errors = result.tables["scores"]["rmse"]
    assert errors[0] == errors[1] != errors[2] and "split 1 has the same rows as split 0" in result.report
    board = pd.read_csv(tmp_path / "out" / "leaderboard.csv").iloc[0]
    assert board["splits"] == 2 and board["rmse_se"] == pytest.approx(errors[1:].sem())


def test_a_sweep_tells_certified_chains_from_short_ones_and_rescores_a_fit_that_was_redone(study):
    labels = '["hmc:draws=2000", "hmc:chains=2:draws=30"]'
    study.write_text(f'data = [{{ path = "table.csv", target = "y" }}]\nmethods = {labels}\n' + LINEAR_MODEL)
    first = sweep(study, out=study.parent / "out").tables["scores"]
    assert list(first["converged"]) == [True, False]
    for path in get_modification_times(study.parent / "out"):
        path.unlink()
    assert (sweep(study, out=study.parent / "out").tables["scores"]["seconds"] != first["seconds"]).all()


def test_a_fit_names_its_table_split_and_seed(study):
    study.write_text(
        'data = [{ path = "table.csv", target = "y" }]\nmethods = ["map"]\nsplits = [3]\nseeds = [7]\n'
        + LINEAR_MODEL
    )
    record = sweep(study, out=study.parent / "out").record
    (path,) = get_modification_times(study.parent / "out")
    info = get_info(read_tree(path))
    expected = {"data": "table.csv", "split": 3, "seed": 7, "split_kind": "random", "model": "model"}
    assert info["sweep"] == expected | {"method": "map"}
    assert info["provenance"]["versions"] == record["versions"]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_equal_rows_stay_on_one_side_of_the_validation_cut(is_shuffled):
    rng = np.random.default_rng(0)
    y = np.tile(rng.normal(size=25), 4)
    train = Rows(y[:, None] ** 2, y, rng.permutation(100) if is_shuffled else np.arange(100))
    fitted, validated = split_validation(train, is_published=False)
    assert sorted([*fitted, *validated]) == list(range(100)) and len(validated) == 20
    assert not set(y[fitted]) & set(y[validated])


def test_the_validation_rows_of_a_published_split_are_its_last_fifth():
    y = np.tile(np.arange(25.0), 4)
    train = Rows(y[:, None], y, np.random.default_rng(0).permutation(100))
    assert list(split_validation(train, is_published=True)[1]) == list(range(80, 100))


def test_a_standardised_models_fits_are_not_reused_without_standardising(study):
    content = STUDY.replace('"reference", "smoothed:members=8", "vi"', '"map"').replace("splits = 4", "")
    study.write_text(content)
    run_and_get_scores(study, "out")
    assert set(sweep(study, out=study.parent / "out", dry_run=True)["state"]) == {"done"}
    study.write_text(content.replace("standardize = true", "standardize = false"))
    assert set(sweep(study, out=study.parent / "out", dry_run=True)["state"]) == {"to do"}
