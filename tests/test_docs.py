"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from ppl_compare.cli.arguments import parse
from ppl_compare.inference import registry
from ppl_compare.studies.catalog import BASELINES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("reports/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")
    assert "uncertainty" in capsys.readouterr().out


def test_the_example_study_expands(table, shared_data, monkeypatch, cli):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(shared_data / "upstream"))
    table.rename("my.csv")
    Path("study.toml").write_text(blocks(ROOT / "docs/studies.md", "toml")[0])
    assert "0 done, 80 to do" in cli("sweep", "study.toml", "--dry-run")[1]


def test_commands_parse(monkeypatch):
    monkeypatch.chdir(ROOT)
    found = [
        m
        for page in PAGES
        for m in re.findall(r"(?m)-m ppl_compare ([^`\n]+)$", page.read_text(encoding="utf-8"))
    ]
    assert len(found) > 10
    for command in found:
        for label in registry.labels(parse(shlex.split(command)).get("methods", "map")):
            assert label in BASELINES or registry.parse(label)


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links and not [(page, link) for page, link in links if not (page.parent / link).exists()]
