"""Install the lowest versions that the project declares, and take one analysis through them."""

import os
import re
import subprocess
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
ANALYSIS = """
import numpy as np, pyarrow as pa, gantr_pymc as gantr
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
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [re.sub(r">=([^,]+).*", r"==\1", each) for each in declared]
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder) / ("Scripts" if os.name == "nt" else "bin") / "python"
        subprocess.run([python, "-m", "pip", "install", "--quiet", ROOT, *lowest], check=True)
        settings = os.environ | {"MPLBACKEND": "agg", "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        subprocess.run([python, "-c", ANALYSIS], cwd=folder, env=settings, check=True)


if __name__ == "__main__":
    main()
