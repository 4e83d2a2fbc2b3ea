"""Users' scores: values, intervals, persistence and errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppl_compare import UserError
from ppl_compare.scores.parts import Parts
from ppl_compare.store.manifest import Job
from ppl_compare.store.transaction import Transaction
from ppl_compare.studies import trees
from ppl_compare.studies.user_scores import UserScores, load_scores

ROW_COUNT, DRAW_COUNT = 30, 100


def create_tree(seed, y, status="certified"):
    """Draws of one level, N(0, 1), that all rows share."""
    f = np.random.default_rng(seed).normal(size=(DRAW_COUNT, 1)) * np.ones(ROW_COUNT)
    parts = Parts(f, np.full((DRAW_COUNT, 1), 4.0))
    groups = {
        "posterior": trees.build_posterior_group(parts, (1, DRAW_COUNT), np.arange(ROW_COUNT)),
        "test_rows": trees.build_table_group(pd.DataFrame({"y": y})),
    }
    return trees.build_tree(groups, {"chains": False, "details": {"status": status}})


def create_fits(seed=0, status="certified"):
    y = np.random.default_rng([seed, 0]).normal(size=ROW_COUNT)
    return {"reference": create_tree([seed, 1], y, status), "mine": create_tree([seed, 2], y)}


def compute_columns(sources, fits):
    scores = UserScores()
    scores.register(load_scores(sources))
    return scores.compute_columns(fits), scores


def residual(draws, reference, y):
    return y - draws.mean


def shift(draws, reference, y):
    """Difference of the means."""
    return np.mean(draws.mean - reference.mean)


shift.direction = "lower"


def test_intervals_cover_the_error_from_rows_and_from_both_sets_of_draws():
    trial_count = 30
    table = pd.DataFrame(
        compute_columns([residual, shift], create_fits(seed))[0].loc["mine"] for seed in range(trial_count)
    )
    for name, variance in (("residual", 1 / ROW_COUNT + 1 / DRAW_COUNT), ("shift", 2 / DRAW_COUNT)):
        is_covered = (table[f"{name}_low"] <= 0) & (table[f"{name}_high"] >= 0)
        assert is_covered.sum() >= stats.binom.ppf(0.01, trial_count, 0.95)
        # Each half width has a relative sd of about 0.15, and t quantiles exceed 1.96 by up to 4%.
        half_width = (table[f"{name}_high"] - table[name]).mean()
        assert half_width == pytest.approx(1.96 * variance**0.5, rel=0.04 + 3 * 0.15 / trial_count**0.5)


def test_stored_values_outlive_the_code_until_the_draws_change(tmp_path):
    fits = create_fits()
    expected, scores = compute_columns({"shift": shift, "infinite": lambda *_: np.inf}, fits)
    with Transaction(tmp_path / "out") as output:
        store = output.open_store("sweep", "study", Job(identity="sweep", methods={}))
        scores.write(store)
        stored = UserScores.read(store)
    pd.testing.assert_frame_equal(stored.compute_columns(fits), expected)
    assert stored.definitions["shift"] == scores.definitions["shift"] and not stored.notes
    assert stored.definitions["shift"].description == "Difference of the means."
    changed = stored.compute_columns(fits | {"reference": create_fits(1)["reference"]})
    assert changed.isna().all(axis=None) and "Repeat --score FILE.py:shift" in stored.notes[0]


def test_a_failed_reference_empties_only_the_scores_that_read_it():
    table, scores = compute_columns([residual, shift], create_fits(status="failed"))
    assert table["residual"].notna().all() and table["shift"].isna().all()
    assert "needs a usable reference" in scores.notes[0]


def test_a_score_cannot_change_the_draws_or_stop_the_others():
    def overwrite(draws, reference, y):
        draws.f[:], y[:] = 0, 0
        return draws.noise_sd[0]

    fits = create_fits()
    table, scores = compute_columns({"bad": lambda d, r, y: d.f, "a": overwrite, "b": residual}, fits)
    assert table["bad"].isna().all() and "not shape (100, 30)" in scores.notes[0]
    assert (table["a"] == 2).all()
    assert table["b"].tolist() == compute_columns(residual, create_fits())[0]["residual"].tolist()


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (lambda draws, reference, y: 0, "must be an identifier"),
        ({"one": lambda draws: 0}, r"not a function\(draws, reference, y\)"),
        ({"rmse": shift}, "reserved"),
        ({"rmse_low": shift}, "must not end in"),
        ([shift, shift], "named twice"),
        ("absent.py:shift", "no file"),
        (3, "not a function"),
    ],
)
def test_invalid_scores_are_refused(sources, message):
    with pytest.raises(UserError, match=message):
        load_scores(sources)
