"""The commands and their flags."""

import argparse
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.models.options import ModelOptions
from ppl_compare.studies.catalog import BanditOptions


def _split_items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(","))


def _add_options(parser: argparse.ArgumentParser, title: str, kind: Any) -> None:
    """A flag for each field of a dataclass. A flag that is not given is not passed on."""
    group = parser.add_argument_group(title)
    for item in fields(kind):
        if item.name == "read":
            continue
        hint, default = str(item.type), item.default
        keywords: dict[str, Any] = {"type": str}
        if "bool" in hint:
            keywords = {"action": argparse.BooleanOptionalAction}
        elif "tuple" in hint:
            keywords, default = {"type": _split_items, "metavar": "A,B"}, ",".join(map(str, default))  # type: ignore[arg-type]
        elif "str" not in hint:
            keywords = {"type": int if "int" in hint else float, "metavar": "N"}
        suffix = f" (default: {default})" if default not in (None, "") and "bool" not in hint else ""
        group.add_argument(
            f"--{item.name.replace('_', '-')}", help=item.metadata["help"] + suffix, **keywords
        )


def _add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--methods", metavar="A,B", help="exactly these methods, such as vi,dropout:rate=0.5")
    parser.add_argument("--seed", type=int, metavar="N", help="the seed of every random choice (default: 0)")
    parser.add_argument(
        "--out", metavar="DIR", default=True, help="where to write (default: a directory under runs/)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the results that are in --out")


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    about = "Does a method's error bar measure uncertainty, or only risk?"
    top = argparse.ArgumentParser(prog="ppl-compare", description=about)
    commands = top.add_subparsers(dest="command", required=True)

    def add_command(name: str, about: str) -> argparse.ArgumentParser:
        quiet = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}
        return commands.add_parser(name, help=about, description=about, **quiet)  # type: ignore[arg-type]

    run = add_command("run", "fit one model with every method, score them, and write a report")
    run.add_argument("data", nargs="?", metavar="DATA", help="a built-in task, a file, or uci:NAME")
    run.add_argument("--test", metavar="FILE", help="the test rows; all of DATA then trains")
    _add_common(run)
    run.add_argument(
        "--cluster", metavar="ADDRESS", help="a running Dask scheduler, for the chains and the methods"
    )
    _add_options(run, "the model", ModelOptions)

    predict = add_command("predict", "predict at new rows with a stored run")
    predict.add_argument("folder", metavar="RUN_DIR")
    predict.add_argument("data", metavar="FILE")
    predict.add_argument("--method", metavar="NAME", help="default: the reference, or else the first method")
    predict.add_argument("--model", metavar="FILE.py:FUNCTION", help="your own model, if the run used one")
    predict.add_argument(
        "--refit",
        action="store_true",
        help="train on the training and test rows together, once; the fit is kept in RUN_DIR",
    )
    predict.add_argument(
        "--level",
        type=float,
        metavar="P",
        help="the probability of the interval from lower to upper (default: 0.9)",
    )
    predict.add_argument(
        "--above", type=float, metavar="V", help="add p_above, the probability that the target exceeds V"
    )
    predict.add_argument(
        "--below", type=float, metavar="V", help="add p_below, the probability that the target is under V"
    )
    predict.add_argument("--out", metavar="FILE.csv", help="default: standard output")
    predict.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    _add_options(predict, "reading the file", ReadOptions)

    report = add_command("report", "write the report of a stored directory again")
    report.add_argument("folder", metavar="RUN_DIR")
    report.add_argument(
        "--focus", metavar="LABEL", help="compare this method with each other one, and write pairwise.csv"
    )
    report.add_argument(
        "--scores", metavar="A,B", help="the scores for that comparison and for leaderboard.tex"
    )

    score = add_command("score", "score draws that were made elsewhere against a stored run")
    score.add_argument("folder", metavar="RUN_DIR")
    score.add_argument("draws", metavar="FILE", help="an .npz or NetCDF file with f, noise_sd and row")
    score.add_argument("--label", help="the method's name in the results (default: the file's name)")

    probe = add_command("probe", "test methods for what a posterior does")
    probe.add_argument("name", nargs="?", metavar="NAME", help="one probe (default: all)")
    _add_common(probe)

    bandit = add_command("bandit", "measure what each method's uncertainty costs in Thompson sampling")
    bandit.add_argument("name", nargs="?", metavar="TASK", help="a built-in task, or a table of classes")
    _add_common(bandit)
    _add_options(bandit, "the game", BanditOptions)
    for parser in (run, bandit):
        _add_options(parser, "the table", TableOptions)
        _add_options(parser, "reading the file", ReadOptions)

    sweep = add_command("sweep", "run a grid of tables, methods, splits and seeds")
    sweep.add_argument("study", metavar="STUDY.toml")
    sweep.add_argument("--out", metavar="DIR", help="where fits are kept (default: runs/sweep-STUDY)")
    sweep.add_argument("--cluster", metavar="ADDRESS", help="a running Dask scheduler")
    sweep.add_argument("--dry-run", action="store_true", help="list the fits that are done and those to do")

    for parser, destination in ((run, "scores"), (sweep, "scores"), (report, "user_scores")):
        parser.add_argument(
            "--score",
            action="append",
            dest=destination,
            metavar="FILE.py:FUNCTION",
            help="add a score of your own; may be repeated",
        )

    add_command("list", "show the tasks, the methods and their options")
    return top, commands.choices


def parse(argv: list[str] | None) -> dict[str, Any]:
    top, commands = build_parser()
    found, extra = top.parse_known_args(argv)
    if extra:
        flags = [
            word
            for word in commands[found.command].format_help().replace(",", " ").split()
            if word.startswith("--")
        ]
        nearest = get_close_matches(extra[0].partition("=")[0], flags, n=1)
        top.exit(
            2,
            f"error: Unknown argument {extra[0]}." + (f" Did you mean {nearest[0]}?\n" if nearest else "\n"),
        )
    return vars(found)
