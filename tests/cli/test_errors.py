"""What the command line prints when a plug-in, the terminal or the compilation cache is at fault."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ppl_compare import UserError, compare

RUN = ("run", "table.csv", "--target", "y")
BROKEN_METHOD = """
def look_up_rate():
    return {}["rate"]
class Broken:
    def fit(self, model, data, key):
        return look_up_rate()
"""


def run_process(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, "-m", "ppl_compare", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, env=environment | variables, check=False)


@pytest.mark.parametrize(
    ("flag", "source"),
    [
        ("--methods", "x = 1\nraise OSError('no licence')"),
        ("--methods", "x = 1\ndef ("),
        ("--model", "x = 1\nimport absent_module"),
        ("--model", "def own(x, y=None):\n    return undefined_name"),
    ],
)
def test_an_exception_in_a_plugin_file_shows_its_line(cli, table, flag, source):
    Path("plugin.py").write_text(source)
    status, output = cli(*RUN, flag, "plugin.py:own")
    assert status == 2 and 'plugin.py", line 2' in output


@pytest.mark.parametrize("command", ["run", "bandit", "sweep"])
def test_an_exception_in_a_plugins_fit_shows_its_traceback(cli, table, command):
    Path("plugin.py").write_text(BROKEN_METHOD)
    Path("study.toml").write_text(
        'data = [{ path = "table.csv", target = "y" }]\nmethods = ["plugin.py:Broken"]\n[model]\nhidden = [0]'
    )
    arguments = {
        "run": (*RUN, "--hidden", 0, "--methods", "plugin.py:Broken"),
        "bandit": ("bandit", "--steps", 20, "--seeds", 1, "--methods", "plugin.py:Broken"),
        "sweep": ("sweep", "study.toml"),
    }
    output = cli(*arguments[command])[1]
    assert output.count("Traceback") == 1 and 'plugin.py", line 3, in look_up_rate' in output


def test_python_callers_get_the_traceback_as_a_note(table, tmp_path):
    (tmp_path / "plugin.py").write_text(BROKEN_METHOD)
    with pytest.raises(UserError, match="in look_up_rate"):
        compare(table, target="y", hidden=0, methods=f"{tmp_path}/plugin.py:Broken")


def test_a_mistake_in_the_input_shows_no_traceback(cli, table):
    Path("broken.parquet").write_text("not a table")
    for arguments in (("run", "broken.parquet", "--target", "y"), (*RUN, "--methods", "map:steps=x")):
        status, output = cli(*arguments)
        assert status == 2 and "Traceback" not in output


def test_an_ascii_terminal_gets_a_summary_and_a_pipe_gets_exact_values(cli, table):
    frame = pd.read_csv(table)
    frame.assign(y=frame["y"].gt(3).map({True: "größer", False: "小"})).to_csv(table, index=False)
    assert cli(*RUN, "--hidden", 0, "--methods", "map", "--out", "é")[0] == 0
    report = run_process("report", "é", PYTHONIOENCODING="ascii")
    assert report.returncode == 0 and rb"Report: \xe9" in report.stdout and report.stdout.isascii()
    prediction = run_process("predict", "é", table, PYTHONIOENCODING="ascii")
    assert prediction.returncode == 0 and "p_小" in prediction.stdout.decode()


def test_a_truncated_compilation_cache_entry_is_written_again(cli, table, tmp_path):
    assert cli(*RUN, "--hidden", 0, "--methods", "map", "--out", "run")[0] == 0
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    expected = run_process("predict", "run", table, **variables).stdout
    sizes = {path: path.stat().st_size for path in tmp_path.glob("cache/ppl_compare/jax/*-cache")}
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    result = run_process("predict", "run", table, **variables)
    assert result.stdout == expected and b"Warning" not in result.stderr
    assert sizes and all(path.stat().st_size > 0.9 * size for path, size in sizes.items())
