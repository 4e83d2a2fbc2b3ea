"""The Python interface. Each command of the command line is a thin shell over one of these functions."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd
import xarray as xr

from ppl_compare import reports
from ppl_compare.backend.cluster import use_cluster
from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.errors import DamagedFileError, UserError, create_unknown_name_error
from ppl_compare.inference import registry
from ppl_compare.inference.base import Method
from ppl_compare.models.options import ModelOptions
from ppl_compare.store.directory import Store, find_store
from ppl_compare.store.transaction import Out, Transaction, iterate_run_records, update_store
from ppl_compare.studies import compare as comparing
from ppl_compare.studies import external_draws, prediction
from ppl_compare.studies.arviz_groups import complete_arviz_groups
from ppl_compare.studies.catalog import BANDIT_METHODS, BASELINES, PROBES, BanditOptions
from ppl_compare.studies.problem import create_problem
from ppl_compare.studies.restoration import restore_fit, restore_problem
from ppl_compare.studies.store import Run, read_run
from ppl_compare.studies.tables import Study, read_study
from ppl_compare.studies.user_scores import ScoreSources, load_scores


class Reported:
    report_options = reports.ReportOptions()

    @cached_property
    def report(self) -> str:
        """The report as one HTML page."""
        return reports.render_page(self._get_result(), self.report_options)

    def _get_result(self) -> Run | Study:
        return cast("Run | Study", self)

    def write_report(
        self, store: Store | None = None, *, focus: str | None = None, scores: str | Sequence[str] = ()
    ) -> None:
        """Write report.html and the figures into the output directory, if there is one.

        `focus` names a method to compare with each other one, on `scores`.
        """
        result, options = self._get_result(), reports.ReportOptions(focus, scores)
        if result.folder:
            self.__dict__["report"] = reports.write_report(result, store, options)
        elif options != self.report_options:
            self.__dict__["report"] = reports.render_page(result, options)
        self.report_options = options

    def __repr__(self) -> str:
        return reports.render_text(self._get_result(), self.report_options)


@dataclass(eq=False, repr=False)
class Comparison(Reported, Run):
    """`scores` and `predictions` are data frames, `fits` holds ArviZ trees, and `report` is HTML."""

    model: Any = None  # the user's own model, where there is one

    def predict(
        self,
        data: Any,
        method: Any = None,
        *,
        model: Any = None,
        refit: bool = False,
        level: float | None = None,
        above: float | None = None,
        below: float | None = None,
        **read: Any,
    ) -> pd.DataFrame:
        """Predictions at a file, data frame or array, by the reference unless `method` says otherwise."""
        (options,) = _split_options(read, ReadOptions)
        self._check_fit_is_intact(method)
        columns = prediction.PredictOptions(level, above, below)
        return prediction.predict(
            self, data, method, model or self.model, refit, ReadOptions(**options), columns
        )

    def _check_fit_is_intact(self, method: object) -> None:
        """Raise if `method` or the default method is damaged, so that no other fit is used in its place."""
        labels = [label for label in self.record["methods"] if label in self.fits | self.damaged_fits]
        references = list(filter(registry.is_reference, labels))
        is_default = method is None or method == "reference"
        for label in (references or labels[:1]) if is_default else [str(method)]:
            if label in self.damaged_fits:
                raise DamagedFileError(
                    f"{self.damaged_fits[label]} Or use --method with: {', '.join(self.fits)}."
                )

    def add_draws(self, draws: Any, label: str | None = None) -> None:
        """Score draws made elsewhere: a dict of arrays, or an .npz or NetCDF file."""
        self._update(lambda run: external_draws.add_draws(run, draws, label))

    def to_arviz(self, label: str, method: Method | None = None, target: str | None = None) -> xr.DataTree:
        """A fit with `log_likelihood` and `posterior_predictive` at every draw and training row."""
        names = self.dataset.encoder.target_names
        if target is None and len(names) > 1:
            raise UserError(f"This run has several targets. Name one, such as target={names[0]!r}.")
        tree = self.select_target(target := target or names[0]).fits[label]
        problem = restore_problem(self, self.model)
        fit = restore_fit(self, label, problem, method)
        return complete_arviz_groups(tree, problem.target_problems[names.index(target)], fit)

    def add_scores(self, scores: ScoreSources) -> None:
        """Add the user's own scores to the stored fits, with no refit."""
        functions = load_scores(scores)
        self._update(lambda run: run.finish(functions))

    def _update(self, change: Callable[[Run], None]) -> None:
        """Apply `change` to the run, under the lock of its directory if it has one."""
        self.__dict__.pop("report", None)
        if self.folder is None:
            change(self)
            return
        with update_store(self.folder, "run", self.record["job"]) as store:
            store.check_writable("report.html")
            run = read_run(store)  # another command may have added fits since this object was loaded
            for name in list(run.damaged_fits):
                if run.record["methods"][name].get("kind") == "draws":  # only scoring it again repairs it
                    del run.record["methods"][name], run.damaged_fits[name]
            run.store = store
            change(run)
            vars(self).update(vars(run), store=None)
            self.write_report(store)


class Results(Reported, Study):
    """`tables` holds the CSV files as data frames, and `report` is HTML."""


def _split_options(options: dict[str, Any], *kinds: Any) -> list[dict[str, Any]]:
    """Keyword arguments, sorted by the dataclass that has each as a field."""
    names = [[item.name for item in fields(kind) if item.name != "read"] for kind in kinds]
    for name in options:
        if not any(name in group for group in names):
            raise create_unknown_name_error("option", name, sum(names, []))
    return [{name: value for name, value in options.items() if name in group} for group in names]


def _check_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__") or seed < 0:
        raise UserError(f"--seed must be a whole number from 0, not {seed!r}.")
    return int(seed)


def _format_command(command: str, data: Any, methods: Any, options: dict[str, Any]) -> str | None:
    """The command line that repeats a call, where its inputs all have names."""
    labels = [methods] if isinstance(methods, str) else list(methods)
    if isinstance(methods, Mapping) or not all(isinstance(label, str) for label in labels):
        return None
    words = ["python", "-m", "ppl_compare", command] + [str(data)] * (data is not None)
    for name, value in (options | {"methods": labels}).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [
                f"--{flag}",
                (",".join(map(str, value)) or "0") if isinstance(value, list | tuple) else str(value),
            ]
    named = isinstance(data, str | Path | None) and isinstance(options.get("test"), str | Path | None)
    return shlex.join(words) if named and not callable(options.get("model")) else None


def list_input_paths(*inputs: object) -> list[Path]:
    """The paths that `inputs` may name: tables, and the files of FILE.py:NAME models and methods."""
    names = [*(item for item in inputs if isinstance(item, str | Path)), *comparing.list_code_files(*inputs)]
    return [Path(os.path.expanduser(name)) for name in names]  # noqa: PTH111 (Path's raises for "~name")


def _finish_study(study: Study, output: Transaction) -> Results:
    results = Results(**vars(study))
    results.write_report(output.store)
    return results


def compare(
    data: Any = None,
    y: Any = None,
    *,
    test: Any = None,
    methods: Any = registry.DEFAULT,
    seed: int = 0,
    out: Out = None,
    overwrite: bool = False,
    scores: ScoreSources = None,
    cluster: str | None = None,
    **options: Any,
) -> Comparison:
    """Fit one model with every method, and score each against the reference.

    `data` is a built-in task, a file, "uci:NAME", a data frame, or an array with `y`. `test` is a file, a
    data frame or a pair (x, y). `methods` holds labels or method objects, or maps labels to objects.
    `options` are the flags of `run`, such as `target` and `hidden`; `model` may be a NumPyro function.
    `scores` adds scores of the user's own, each a function or FILE.py:FUNCTION. `cluster` is the address of
    a Dask scheduler.
    """
    table, read, model = _split_options(options, TableOptions, ReadOptions, ModelOptions)
    fitted, user_scores = comparing.resolve_methods(methods), load_scores(scores)
    problem = create_problem(
        data,
        TableOptions(**table, read=ReadOptions(**read)),
        model,
        y=y,
        test=test,
        seed=_check_seed(seed),
        stored_records=() if overwrite else iterate_run_records(out),
    )
    command = _format_command("run", data, methods, options | {"test": test, "seed": seed})
    settings = {"command": command, "table": table, "read": read}
    with use_cluster(cluster), Transaction(out, overwrite, list_input_paths(data, test)) as output:
        run = comparing.compare(problem, fitted, int(seed), settings, output, user_scores)
        comparison = Comparison(**vars(run), model=problem.options.model)
        comparison.write_report(output.store)
    return comparison


def load(folder: str | Path, model: Any = None) -> Any:
    """Open a stored run, probe, bandit or sweep. To predict with your own model, name it again as `model`."""
    store = find_store(Path(folder))
    if store is None:
        raise UserError(f"{folder} is not a run: it has no readable run.json.")
    if store.manifest.kind == "run":
        return Comparison(**vars(read_run(store)), model=model)
    return Results(**vars(read_study(store)))


def probe(
    name: str | None = None,
    *,
    methods: Any = registry.DEFAULT,
    seed: int = 0,
    out: Out = None,
    overwrite: bool = False,
) -> Results:
    """Test methods for what a posterior does: one probe, or all of them."""
    from ppl_compare.studies.probes import run

    probed = comparing.resolve_methods(methods)
    command = _format_command("probe", name, methods, {"seed": _check_seed(seed)})
    with Transaction(out, overwrite) as output:
        return _finish_study(
            run.probe([name] if name else list(PROBES), probed, int(seed), output, command), output
        )


def bandit(
    name: str | Path = "arms",
    *,
    methods: Any = BANDIT_METHODS,
    seed: int = 0,
    out: Out = None,
    overwrite: bool = False,
    **options: Any,
) -> Results:
    """Thompson sampling with each method, on a built-in task or a table of classes."""
    from ppl_compare.studies.decisions.bandit import run_bandit

    playing, table, read = _split_options(options, BanditOptions, TableOptions, ReadOptions)
    agents = comparing.resolve_methods(methods, BASELINES)
    tables = TableOptions(**table, read=ReadOptions(**read))
    command = _format_command("bandit", name, methods, options | {"seed": _check_seed(seed)})
    game = BanditOptions(**playing)
    with Transaction(out, overwrite, list_input_paths(name)) as output:
        return _finish_study(run_bandit(str(name), agents, game, tables, int(seed), output, command), output)


def sweep(
    study: str | Path,
    *,
    out: str | Path | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
    scores: ScoreSources = None,
) -> Any:
    """Run a study file, doing only the fits that `out` lacks. A dry run gives the table of fits instead."""
    from ppl_compare.studies.sweeps import run

    directory = Path(out) if out else Path("runs") / f"sweep-{Path(study).stem}"
    if dry_run:
        return run.list_fits(Path(study), directory)
    with Transaction(directory) as output:
        return _finish_study(run.run_sweep(Path(study), output, cluster, scores), output)
