"""Build the wheel, install it with no extras outside the checkout, and run an analysis there."""

import os
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
ANALYSIS = """
import numpy as np, pyarrow as pa, gantr_pymc as gantr
assert "site-packages" in gantr.__file__, gantr.__file__
data = pa.Table.from_pandas(gantr.datasets.load("veteran"))
model = gantr.GANTR("Surv(time, event) ~ arm + celltype + cr(karno, df=3)", data)
for options in ({"method": "map"}, {"draws": 200, "tune": 200, "progressbar": False}):
    fit = model.fit(random_seed=np.random.RandomState(1), **options)
    fit.save("fit.nc")
    fits = fit, gantr.load("fit.nc")
    gains = [each.rmst(gantr.standardise("arm"), 365).difference() for each in fits]
    assert gains[0].summary().equals(gains[1].summary())
    assert gains[0].summary().eval("-100 < lower < 0 < upper < 100").all(), gains[0]
    fit.report("fit.html", estimands=gains[0])
assert np.isfinite(fit.loo().elpd)
print(fit.versions)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder, with_pip=True)
        python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
        pip = [python, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
        subprocess.run([*pip, "install", *folder.glob("*.whl")], check=True)
        settings = os.environ | {"MPLBACKEND": "agg", "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        subprocess.run([python, "-I", "-c", ANALYSIS], cwd=folder, env=settings, check=True)


if __name__ == "__main__":
    main()
