"""Every block of code in the README and the manual, and every example in a docstring."""

import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gantr_pymc as gantr

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)


COMMANDS = [
    shlex.split(line, comments=True)
    for page in sorted(PAGES)
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if "pytest" not in line  # that one is running now
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", sorted(page for page in PAGES if blocks(page, "python")), ids=lambda page: page.name
)
def test_a_page_runs_from_top_to_bottom_and_warns_only_where_it_says_so(page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        with pytest.warns(gantr.FitWarning) if "# warns" in block else nullcontext():
            exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_command_runs(command):
    assert command[:2] == ["python", "scripts/run"]
    subprocess.run([sys.executable, *command[2:]], cwd=ROOT, check=True)


def test_no_block_is_in_a_language_that_is_not_run():
    fences = {x for page in PAGES for x in re.findall(r"^```(.+)", page.read_text("utf-8"), re.M)}
    assert fences <= {"python", "sh", "{toctree}"}


def test_the_docstrings_examples_print_what_they_show(veteran):
    fit = gantr.GANTR("Surv(time, event) ~ arm + karno", veteran).fit("map", random_seed=1)
    names = {"gantr": gantr, "np": np, "pd": pd, "veteran": veteran, "fit": fit}
    modules = pkgutil.walk_packages(gantr.__path__, "gantr_pymc.")
    found = [doctest.testmod(importlib.import_module(m.name), extraglobs=names) for m in modules]
    assert sum(each.failed for each in found) == 0
    assert sum(each.attempted for each in found) > 30
