"""Compiled code on disk, as other processes meet it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gantr_pymc

pytestmark = pytest.mark.slow
SCRIPT = "from gantr_pymc.probe import outer; print(outer(1.0), len(outer.stats.cache_hits))"
PROBE = """
from gantr_pymc.backend.jit import compiled, inlined
from gantr_pymc.plain import add
inner = inlined(add)
@compiled
def outer(x):
    return inner(x)
"""


@pytest.fixture
def start(tmp_path):
    """Starts a process on a copy of the cache's code, beside a file that knows nothing of it."""
    package, source = tmp_path / "gantr_pymc", Path(gantr_pymc.__file__).parent
    for name in "backend/cache.py", "backend/jit.py", "guards/files.py":
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, package / name)
    (package / "__init__.py").touch()
    (package / "probe.py").write_text(PROBE)
    (package / "plain.py").write_text("def add(x):\n    return x + 1\n")

    def started(**settings):
        settings = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}/cache"} | settings
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.Popen(command, cwd=tmp_path, env=settings, stdout=subprocess.PIPE)

    return started


def answer(process):
    """The value, and whether its code came from disk."""
    value, hits = process.communicate()[0].split()
    return float(value), hits == b"1"


def entries(folder):
    return sorted(folder.glob("cache/gantr_pymc/*/*"))


def test_code_is_reused_until_any_source_file_changes(start, tmp_path):
    assert [answer(start()), answer(start())] == [(2, False), (2, True)]
    (tmp_path / "gantr_pymc" / "plain.py").write_text("def add(x):\n    return x + 7\n")
    assert answer(start()) == (8, False)


@pytest.mark.parametrize("damage", [lambda x: x[:50], lambda x: x.replace(b"\xf0?", b"\xf8?")])
def test_damaged_code_is_compiled_again(damage, start, tmp_path):
    """The second kind turns the machine code's 1.0 into 1.5, and would load without an error."""
    answer(start())
    [entry] = entries(tmp_path)
    assert damage(entry.read_bytes()) != entry.read_bytes()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [answer(start()), answer(start())] == [(2, False), (2, True)]


def test_two_processors_that_compile_at_once_keep_their_code_apart(start, tmp_path):
    processors = [{}, {"NUMBA_CPU_NAME": "generic"}]
    assert [*map(answer, [start(**each) for each in processors])] == [(2, False)] * 2
    assert len(entries(tmp_path)) == 2
    entries(tmp_path)[0].unlink()
    assert sorted(answer(start(**each)) for each in processors) == [(2, False), (2, True)]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_others_cannot_write_in_the_folder(start, tmp_path):
    answer(start())
    assert (tmp_path / "cache" / "gantr_pymc").stat().st_mode & 0o077 == 0


def test_a_folder_that_cannot_be_written_only_costs_time(start, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "gantr_pymc").touch()
    assert answer(start()) == (2, False)
