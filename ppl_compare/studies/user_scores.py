"""Users' scores: `function(draws, reference, y)`, with intervals, and values that outlive the code."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppl_compare import files, plugins, progress
from ppl_compare.errors import UserError, format_user_traceback
from ppl_compare.scores.intervals import (
    BLOCKS_PER_CHAIN,
    DRAW_REPLICATES,
    estimate_half_width,
    resample_blocks,
)
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.registry import SCORES, Score
from ppl_compare.store.directory import Store
from ppl_compare.store.layout import Record, read_json
from ppl_compare.studies import scoring
from ppl_compare.studies.trees import get_info, get_parts, get_table

FILE_NAME = "user_scores.json"
ROW_REPLICATES = 100
# Columns of scores.csv and of leaderboards that are not scores.
RESERVED_NAMES = {
    *("method", "draws", "effective_draws", "converged", "configuration", "chosen", "status", "reason"),
    *("data", "split", "splits", "split_kind", "same_as_split", "seed", "model", "reference_status"),
    *("fits", "missing_fits", "unconverged_fits", "is_other_model", *scoring.COST_COLUMNS),
    *("table", "source", "target", "replicate", "replicate_count", "random_seed", "fit_file", "value"),
    *("option", "curve", "panel", "x"),
}

type ScoreSource = str | Callable[..., object]  # FILE.py:FUNCTION, or the function
type ScoreSources = ScoreSource | Iterable[ScoreSource] | Mapping[str, ScoreSource] | None


class Draws(Parts):
    """Draws at the test rows, in the target's units: `f`, and by row `mean`, `uncertainty`, `risk`."""

    @property
    def noise_sd(self) -> np.ndarray | None:
        """(draws, rows); None for classes."""
        return None if self.variance is None else np.broadcast_to(np.sqrt(self.variance), self.f.shape)


class _MissingReferenceError(Exception):
    pass


class _MissingReference:
    """Passed where there is no usable reference, so that a score that never reads it is still computed."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _MissingReferenceError


def _load_score(name: str | None, source: ScoreSource) -> Score:
    function = plugins.load(source) if isinstance(source, str) else source
    try:
        inspect.signature(function).bind("draws", "reference", "y")
    except (TypeError, ValueError) as error:
        raise UserError(f"The score {name or source} is not a function(draws, reference, y).") from error
    name = name or (source.rpartition(":")[2] if isinstance(source, str) else getattr(source, "__name__", ""))
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise UserError(
            f"A score's name must be an identifier, not {name!r}. Pass scores={{NAME: function}}."
        )
    if (
        name in SCORES
        or name in RESERVED_NAMES
        or re.search("^(is_best|references)_|_(se|splits|replicates)$", name)
    ):
        raise UserError(f"The score name {name} is reserved for a built-in column. Rename the function.")
    if name.endswith(scoring.SUFFIXES):
        raise UserError(f"The score name {name} must not end in any of {', '.join(scoring.SUFFIXES)}.")
    if (direction := getattr(function, "direction", None)) not in ("lower", "higher", None):
        raise UserError(f"{name}.direction must be 'lower' or 'higher', not {direction!r}.")
    docstring = inspect.getdoc(function) if inspect.isfunction(function) else None
    return replace(
        _create_record(name, direction, (docstring or name).splitlines()[0]),
        function=cast("Callable[..., float]", function),
    )


def _create_record(name: str, direction: str | None, description: str) -> Score:
    return Score(name, "user", direction, None, "none", description, bounds=(-np.inf, np.inf))  # type: ignore[arg-type]


def load_scores(sources: ScoreSources) -> list[Score]:
    """Load and check the functions. A mapping gives their names."""
    if isinstance(sources, Mapping):
        return [_load_score(name, source) for name, source in sources.items()]
    if sources is None:
        return []
    is_single = isinstance(sources, str) or not isinstance(sources, Iterable)
    scores = [_load_score(None, source) for source in ([sources] if is_single else sources)]  # type: ignore[arg-type, union-attr]
    names = [score.name for score in scores]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"The score {repeated[0]} is named twice.")
    return scores


class _Sample(NamedTuple):
    """A fit's draws, and the number of blocks in which they are resampled."""

    parts: Parts
    block_count: int

    @classmethod
    def create(cls, tree: xr.DataTree, rows: slice) -> _Sample:
        parts, info = get_parts(tree).select(rows=rows), get_info(tree)
        chain_count, is_certified = (
            tree["posterior"].sizes["chain"],
            info["details"].get("status") == "certified",
        )
        block_count = chain_count * (BLOCKS_PER_CHAIN if is_certified or chain_count == 1 else 1)
        return cls(parts, min(block_count, len(parts.f)) if info["chains"] else len(parts.f))


def _compute_digest(samples: list[_Sample], y: np.ndarray) -> str:
    digest = hashlib.sha256(y.tobytes())
    for parts, _ in samples:
        for array in (parts.f, parts.variance):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def _compute_score(
    function: Callable[..., ArrayLike | None], samples: list[_Sample], y: np.ndarray
) -> list[float]:
    """The value and its 95% interval. `samples` has the method, then the reference if there is one."""
    rng, all_rows = np.random.default_rng(0), np.arange(len(y))

    def call(rows: np.ndarray, resample_draws: bool = False) -> np.ndarray:
        arguments: list[object] = []
        for sample in samples[: 1 if samples[0] is samples[-1] else 2]:
            count = len(sample.parts.f)
            draws = resample_blocks(rng, count, sample.block_count) if resample_draws else np.arange(count)
            parts = sample.parts.select(draws, rows)  # a copy, which `function` may modify
            arguments.append(Draws(parts.f, parts.variance))
        reference = arguments[-1] if len(samples) == 2 else _MissingReference()
        result = function(arguments[0], reference, y[rows])
        if result is None or np.shape(result) not in ((), y.shape):
            returned = "None" if result is None else f"shape {np.shape(result)}"
            raise ValueError(f"A score must return a number or one value per row {y.shape}, not {returned}.")
        return np.asarray(result, float)

    values = call(all_rows)
    try:
        with np.errstate(all="ignore"):
            resamples = rng.integers(len(y), size=(ROW_REPLICATES, len(y)))
            by_rows = np.array([(values[rows] if values.ndim else call(rows)).mean() for rows in resamples])
            by_draws = np.array([call(all_rows, True).mean() for _ in range(DRAW_REPLICATES)])
    except ArithmeticError, ValueError:  # repeated rows or draws can make a matrix singular
        return [float(values.mean()), np.nan, np.nan]
    block_count = min((sample.block_count for sample in samples if sample.block_count > 1), default=2)
    half_width = np.hypot(estimate_half_width(by_rows, len(y)), estimate_half_width(by_draws, block_count))
    return [
        float(values.mean()) + sign * float(half_width) if sign else float(values.mean())
        for sign in (0, -1, 1)
    ]


@dataclass
class UserScores:
    """The users' scores of a run or sweep. Results are keyed by a digest of the draws that gave them."""

    definitions: dict[str, Score] = field(default_factory=dict)
    results: dict[str, dict[str, Record]] = field(default_factory=dict)  # by score name, then by digest
    notes: list[str] = field(default_factory=list)  # why `compute_columns` left values empty

    @classmethod
    def read(cls, store: Store | None) -> UserScores:
        """The stored scores. No user code is loaded."""
        if store is None or FILE_NAME not in store.manifest.names:
            return cls()
        try:
            entries = read_json(store.get_path(FILE_NAME))["scores"]
            return cls(
                {name: _create_record(name, e["direction"], e["description"]) for name, e in entries.items()},
                {name: dict(entry["results"]) for name, entry in entries.items()},
            )
        except KeyError, TypeError, AttributeError, ValueError:
            note = f"{FILE_NAME} is missing or damaged. Add your scores again with --score."
            progress.log_message(note)
            return cls(notes=[note])

    def write(self, store: Store | None) -> None:
        if store and self.definitions:
            entries = {
                name: {"direction": s.direction, "description": s.description, "results": self.results[name]}
                for name, s in self.definitions.items()
            }
            store.write(FILE_NAME, files.format_json({"scores": entries}))

    def register(self, scores: Iterable[Score]) -> None:
        """Add scores. One with the name of a stored score replaces it, and is computed again."""
        for score in scores:
            self.definitions[score.name], self.results[score.name] = score, {}

    def _get_result(self, score: Score, digest: str, samples: list[_Sample], y: np.ndarray) -> Record:
        results = self.results[score.name]
        if digest not in results and score.function:
            try:  # as text, because JSON has no infinity
                results[digest] = {"values": list(map(repr, _compute_score(score.function, samples, y)))}
            except _MissingReferenceError:
                results[digest] = {"reason": "It needs a usable reference."}
            except Exception as error:
                results[digest] = {"reason": f"{type(error).__name__}: {error}"}
                progress.log_message(format_user_traceback(error) or "")
        reason = f"This fit or its reference is new since then. Repeat --score FILE.py:{score.name}."
        return results.get(digest, {"reason": reason})

    def compute_columns(self, fits: scoring.Fits) -> pd.DataFrame:
        """NAME, NAME_low and NAME_high for each score, by label. `fits` share one reference."""
        if not self.definitions:
            return pd.DataFrame(index=list(fits))
        reference, rows, table = scoring.select_reference(fits), scoring.get_common_rows(fits), []
        is_usable = reference["status"] in scoring.SCORED_STATUSES
        references = [_Sample.create(fits[reference["label"]], rows)] if is_usable else []
        for label, tree in fits.items():
            sample = (
                references[0] if is_usable and label == reference["label"] else _Sample.create(tree, rows)
            )
            y = get_table(tree, "test_rows")["y"].to_numpy()[rows]
            y = y.astype(int) if sample.parts.variance is None else y
            digest, row = _compute_digest([sample, *references], y), dict[str, float]()
            for name, score in self.definitions.items():
                result = self._get_result(score, digest, [sample, *references], y)
                values = map(float, result.get("values", [np.nan] * 3))
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
                note = f"The score {name} is empty for {label}. {result.get('reason')}"
                if "reason" in result and note not in self.notes:
                    self.notes.append(note)
                    progress.log_message(note)
            table.append(row)
        return pd.DataFrame(table, list(fits))
