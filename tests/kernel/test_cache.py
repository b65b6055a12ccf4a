import shutil
import subprocess
import sys
from pathlib import Path

import gantr_pymc.kernel

SCRIPT = """
import numpy as np
from gantr_pymc.kernel.probe import outer
print(outer(1.0), sum(outer.stats.cache_hits.values()))
"""


def test_later_processes_reuse_the_kernel_unless_it_changes_or_is_damaged(tmp_path):
    kernel = tmp_path / "gantr_pymc" / "kernel"
    kernel.mkdir(parents=True)
    (kernel.parent / "__init__.py").touch()
    shutil.copy(Path(gantr_pymc.kernel.__file__).with_name("compiling.py"), kernel)
    header = "from gantr_pymc.kernel.compiling import compiled, inlined\n"
    caller = "from .inner import inner\n@compiled\ndef outer(x):\n    return inner(x)\n"
    (kernel / "probe.py").write_text(header + caller)

    def run(addend):
        (kernel / "inner.py").write_text(
            f"{header}@inlined\ndef inner(x):\n    return x + {addend}\n"
        )
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert run(1) == ["2.0", "0"]
    assert run(1) == ["2.0", "1"]
    assert run(20) == ["21.0", "0"]
    for pattern in ("*.nbi", "*.nbc"):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(file.read_bytes()[:50])
        assert run(20) == ["21.0", "0"]
        assert run(20) == ["21.0", "1"]
