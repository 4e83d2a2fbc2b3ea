import html
import json
import os
import re
import shutil
import subprocess
import warnings

import matplotlib
import numpy as np
import pytest

import ppl_compare
from ppl_compare import reports
from ppl_compare.reports.document import assign_styles

HOSTILE = "_<script>$\\x$%|日本"
ELSEWHERE = {"info": {"kind": "draws", "seconds": None}}
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files "
    "--enable-logging=stderr --dump-dom"
)
# The report forbids scripts, so a second page holds it in a frame as narrow as a phone, and measures it.
INSPECTOR = """<!doctype html><iframe src="report.html" width="380" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const inside = svg => {
    const box = svg.lastElementChild.getBoundingClientRect(), cell = svg.getBoundingClientRect();
    return box.width > 20 && box.height > 8 && box.top < cell.bottom && box.bottom > cell.top
      && box.left < cell.right && box.right > cell.left;
  };
  const targets = all("use").map(use => use.getAttribute("href"))
    .concat(all("[clip-path]").map(item => item.getAttribute("clip-path").slice(4, -1)));
  document.querySelector("pre").textContent = JSON.stringify({
    drawn: all("figure").filter(f => f.querySelector("svg") && [...f.querySelectorAll("svg")].every(inside))
      .map(f => f.id).sort(),
    dangling: targets.filter(target => !page.getElementById(target.slice(1))),
    requests: frames[0].performance.getEntriesByType("resource").map(entry => entry.name),
    scripts: page.scripts.length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
};</script>"""


def list_pdfs(folder):
    return sorted(path.stem for path in folder.glob("figures/*.pdf"))


@pytest.fixture(params=["curve", "classes", "probe", "bandit", "sweep"])
def hostile(request, tmp_path, make_run, make_probe, make_bandit, make_sweep):
    """Each kind of report with hostile text in it, and the figures that it should have."""
    methods, common_figures = (
        {HOSTILE: {}, "map": {"draws": 1}},
        ["calibration", "chains", "cost", "parts", "predicted", "training"],
    )
    if request.param == "curve":
        return make_run(methods, name=HOSTILE, folder=tmp_path), [*common_figures, "bands"]
    if request.param == "classes":
        return make_run(methods, inputs=2, classes=(HOSTILE, "b"), folder=tmp_path), [*common_figures, "maps"]
    if request.param == "probe":
        return make_probe({HOSTILE: (1.0, True)}, folder=tmp_path), ["probe-gap"]
    if request.param == "bandit":
        return make_bandit({HOSTILE: [1, 2], "b": [0, 0]}, folder=tmp_path), ["regret", "regret-and-error"]
    rows = [
        {"split": s, "data": HOSTILE, "method": HOSTILE, "seconds": 1, "log_likelihood": s} for s in (0, 1)
    ]
    return make_sweep(rows, tmp_path), ["cost"]


def test_users_text_is_literal_and_raises_no_warning(hostile, caplog):
    result, figures = hostile
    with warnings.catch_warnings(action="error"):
        page = reports.write_report(result)
    assert not caplog.records
    assert "<script" not in page
    assert HOSTILE in map(html.unescape, re.findall(r"<text[^>]*>([^<]*)</text>", page))
    assert list_pdfs(result.folder) == sorted(figures)
    assert (result.folder / "report.html").read_text("utf-8") == page


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_a_browser_draws_every_figure_with_no_error_and_no_request(hostile, tmp_path):
    result, figures = hostile
    (tmp_path / "report.html").write_text(reports.render_page(result), "utf-8")
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    sandbox_flags = ["--no-sandbox"] * (os.name == "posix" and os.geteuid() == 0)
    arguments = [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "inspector.html").as_uri()]
    process = subprocess.run(
        [CHROMIUM, *FLAGS.split(), *sandbox_flags, *arguments], capture_output=True, text=True, timeout=120
    )
    # The page's security policy turns any attempt at a request into a console error.
    assert [line for line in process.stderr.splitlines() if ":CONSOLE" in line] == []
    measurements = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", process.stdout)[1]))
    assert measurements == {
        "drawn": sorted(figures),
        "dangling": [],
        "requests": [],
        "scripts": 0,
        "overflow": False,
    }


@pytest.mark.parametrize(
    ("methods", "options", "expected"),
    [
        ({"map": {"draws": 1}}, {"status": None}, "map is the only method scored"),
        ({"map": {"draws": 1}}, {"inputs": 3}, "only the reference will do"),
        ({"mine": ELSEWHERE}, {}, "draws made elsewhere"),
        ({"a": {}}, {"rows": 1, "inputs": 3}, "One test row gives no interval"),
        ({"a": {}}, {"status": "failed", "classes": ("a", "b")}, "The reference failed"),
    ],
)
def test_odd_runs_get_a_page_with_no_nan_in_it(make_run, methods, options, expected):
    run = make_run(methods, **options)
    with warnings.catch_warnings(action="error"):
        page = reports.render_page(run)
    assert expected in page
    assert not re.search(r"\b(nan|None)\b", page)


def test_only_chains_have_r_hat(make_run):
    assert "R-hat" not in reports.render_page(make_run({"vi": {}}, None))


def test_the_users_matplotlib_settings_are_neither_used_nor_changed(make_bandit):
    study = make_bandit({"a": [1, 2]})
    expected = reports.render_page(study)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        before = matplotlib.rcParams.copy()
        assert reports.render_page(study) == expected
        assert dict.__eq__(matplotlib.rcParams, before)


def test_stale_figures_go_and_the_users_own_stay(make_bandit, tmp_path):
    reports.write_report(make_bandit({"a": [1, 2]}, folder=tmp_path))
    (tmp_path / "figures" / "mine.pdf").write_text("mine")
    reports.write_report(make_bandit({"a": [1, 2]}, folder=tmp_path, uncertainty_error=np.nan))
    assert list_pdfs(tmp_path) == ["mine", "regret"]


def test_twenty_methods_have_distinct_styles():
    styles = assign_styles(["reference", *map(str, range(20))])
    assert len({(style.colour, style.marker) for style in styles.values()}) == 21


def test_a_real_run_gives_the_same_report_after_it_is_stored(tmp_path):
    x = np.linspace(-1, 1, 40)[:, None]
    y = np.random.default_rng(0).normal(x[:, 0], 0.3)
    run = ppl_compare.compare(x, y, hidden=0, methods="map", out=tmp_path)
    assert "training" in list_pdfs(tmp_path)
    assert reports.render_page(ppl_compare.load(tmp_path)) == run.report
