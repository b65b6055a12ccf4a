import re
import warnings
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"


def test_the_example_runs_without_a_warning(tmp_path, monkeypatch, capsys):
    [example] = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="error"):
        exec(example, {})
    printed = capsys.readouterr().out
    assert "The fit passed all its checks." in printed
    assert "test - standard" in printed
    assert (tmp_path / "veteran.png").read_bytes().startswith(b"\x89PNG")
