"""Every code block of the manual runs, and what the README shows is what the command prints."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import thetahat as th
from thetahat.cli import main

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), flags=re.S | re.M)


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if blocks(page)]


@pytest.mark.filterwarnings("ignore:separation")  # the example of a finding
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("thetahat "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


def test_the_readme_shows_the_real_output(capsys, monkeypatch):
    command, output = re.search(r"^\$ thetahat (.*?)\n(.*?)^```", README, flags=re.S | re.M).groups()
    monkeypatch.chdir(ROOT)
    assert main(shlex.split(command)) == 0
    assert capsys.readouterr().out == output


def test_ci_runs_the_readme_s_test_command():
    assert re.search(r"^python3 .*pytest.*$", README, flags=re.M)[0] in (ROOT / ".ci" / "run").read_text()


def test_the_families_page_is_current():
    assert runpy.run_path(ROOT / "docs" / "make_families.py")["page"]() == (ROOT / "docs" / "families.md").read_text(
        "utf-8"
    )


def test_every_public_name_exists_and_is_in_the_api_page():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in th.__all__:
        assert f"::: {getattr(th, name).__module__}.{name}\n" in page
