"""Figures, HTML pages and terminal tables. Each kind of result is first described as a `Document`."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from ppl_compare import progress
from ppl_compare.errors import UserError
from ppl_compare.reports import terminal
from ppl_compare.reports.document import Document
from ppl_compare.reports.options import DEFAULT_OPTIONS, ReportOptions
from ppl_compare.store.directory import Store
from ppl_compare.store.transaction import update_store

if TYPE_CHECKING:
    from ppl_compare.studies.store import Run
    from ppl_compare.studies.tables import Study

# Like figures, these are deleted by a report that does not produce them, so that they are never stale.
OPTIONAL_EXPORTS = ("pairwise.csv", "ranks.csv", "leaderboard.tex")


def _get_kind(result: Run | Study) -> str:
    return getattr(result, "kind", "run")


def _build_document(result: Run | Study, options: ReportOptions) -> Document:
    kind = _get_kind(result)
    module = import_module(f"{__name__}.{kind}")
    if kind == "sweep":
        return module.build_document(result, options)
    is_multi_target = kind == "run" and bool(cast("Run", result).dataset.encoder.targets)
    if options.focus is None and not options.score_names:
        return (import_module(f"{__name__}.multi_target") if is_multi_target else module).document(result)
    if is_multi_target:
        raise UserError("--focus and --scores need a run with one target. Run once for each target.")
    if kind != "run":
        raise UserError(f"--focus and --scores need a run or a sweep, and this is a {kind}.")
    return import_module(f"{__name__}.run_focus").extend_document(module.document(result), result, options)


def render_text(result: Run | Study, options: ReportOptions = DEFAULT_OPTIONS) -> str:
    """The report for a terminal."""
    return terminal.render(_build_document(result, options))


def render_page(result: Run | Study, options: ReportOptions = DEFAULT_OPTIONS) -> str:
    """The report as a self-contained HTML page."""
    from ppl_compare.reports import html

    return html.render(_build_document(result, options), with_pdf=False)[0]


def write_report(
    result: Run | Study, store: Store | None = None, options: ReportOptions = DEFAULT_OPTIONS
) -> str:
    """Write the page, its PDF figures and any exported tables to `store`, or to the result's directory."""
    from ppl_compare.reports import html

    if store is None:
        assert result.folder is not None, "a result without a directory needs a store"
        with update_store(result.folder, _get_kind(result), result.record.get("job")) as store:
            return write_report(result, store, options)
    document = _build_document(result, options)
    for name in ("report.html", *document.exports):
        store.check_writable(name)
    page, pdfs = html.render(document, with_pdf=True)
    figures = {f"figures/{name}.pdf": pdf for name, pdf in pdfs.items()}
    for name, pdf in figures.items():
        if store.is_foreign(name) or (store.directory / "figures").is_file():
            progress.log_message(f"{store.directory / name} is not written: a file of yours is in its place.")
        else:
            store.write(name, pdf)
    for name, content in (document.exports | {"report.html": page}).items():
        store.write(name, content)
    for name in store.manifest.names - figures.keys() - document.exports.keys():
        if name.startswith("figures/") or name in OPTIONAL_EXPORTS:
            store.delete(name)
    return page
