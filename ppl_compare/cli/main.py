"""The entry point: check what is cheap to check, call the Python interface, and print."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Any

from ppl_compare.cli.arguments import parse
from ppl_compare.cli.compilation_cache import configure_compilation_cache, enable_cache_repair
from ppl_compare.cli.streams import configure_streams, print_data
from ppl_compare.errors import UserError, format_user_traceback
from ppl_compare.inference import registry
from ppl_compare.studies.catalog import BASELINES


def _predict(folder: str, out: str | None = None, overwrite: bool = False, **options: Any) -> None:
    from ppl_compare import api, files
    from ppl_compare.store.exports import check_csv_path

    run = api.load(folder)
    if not hasattr(run, "predict"):
        raise UserError(f"{folder} holds a {run.kind}. `predict` needs the folder of a `run`.")
    if out is None:
        print_data(files.format_csv(run.predict(**options)))
        return
    input_paths = api.list_input_paths(options["data"], options.get("model"), options.get("method"))
    check_csv_path(Path(out), overwrite, input_paths)
    text = files.format_csv(run.predict(**options))
    check_csv_path(Path(out), overwrite, input_paths)  # a refit can take minutes
    files.write(Path(out), text)


def _execute(command: str, options: dict[str, Any]) -> int:
    if command == "list":
        from ppl_compare.cli.listing import listing

        print(listing())
        return 0
    for label in registry.labels(options["methods"]) if "methods" in options else ():
        if ".py:" not in label and not (command == "bandit" and registry.split_label(label)[1] in BASELINES):
            registry.parse(label)
    if options.get("out") == "":
        raise UserError("--out is empty.")
    configure_compilation_cache()
    gc.set_threshold(100_000)  # imports and tracing make many objects and little garbage
    atexit.register(gc.freeze)  # the interpreter's last search for garbage would take a second
    enable_cache_repair()
    from ppl_compare import api, progress

    with progress.show_progress():
        if command == "predict":
            _predict(**options)
            return 0
        if command in ("report", "score"):
            result = api.load(options.pop("folder"))
            if command == "score" and not hasattr(result, "add_draws"):
                raise UserError(
                    f"{result.folder} holds a {result.kind}. `score` needs the folder of a `run`."
                )
            if user_scores := options.pop("user_scores", None):
                if not hasattr(result, "add_scores"):
                    raise UserError(f"{result.folder} holds a {result.kind}. --score needs a run or a sweep.")
                result.add_scores(user_scores)
            result.write_report(**options) if command == "report" else result.add_draws(**options)
        else:
            result = getattr(api, "compare" if command == "run" else command)(**options)
    if options.get("dry_run"):
        print(result.to_string(index=False))
        print(f"\n{(result['state'] == 'done').sum()} done, {(result['state'] != 'done').sum()} to do.")
    else:
        print(f"\n{result}\n\nReport: {result.folder / 'report.html'}")
    return 0


def main(argv: list[str] | None = None) -> int:
    configure_streams()
    options = parse(argv)
    try:
        return _execute(options.pop("command"), options)
    except BrokenPipeError:
        return 0
    except (UserError, OSError) as error:
        print(f"{format_user_traceback(error)}error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. Finished fits are kept: the same command does the rest.", file=sys.stderr)
        return 130
