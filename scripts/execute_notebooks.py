"""Run the notebooks and keep their outputs, or with --quick, only see that they run."""

import argparse
import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
# A notebook that runs chains sets SAMPLING in its first code cell.
SHORT_CHAINS = '\nSAMPLING = vars().get("SAMPLING", {}) | {"chains": 2, "tune": 100, "draws": 100}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=sorted(FOLDER.glob("*.ipynb")))
    parser.add_argument("--quick", action="store_true", help="short chains, and nothing is saved")
    given = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # any but the kernel's own would leave out the figures

    for path in given.paths:
        notebook = nbformat.read(path, as_version=4)
        if given.quick:
            next(cell for cell in notebook.cells if cell.cell_type == "code").source += SHORT_CHAINS
        place = {"metadata": {"path": FOLDER}}
        NotebookClient(notebook, resources=place, record_timing=False).execute()
        if not given.quick:
            for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
                # A progress bar rewrites its line, and at last wipes it.
                cell.outputs = [x for x in cell.outputs if not x.get("text", "").startswith("\r")]
            nbformat.write(notebook, path)
        print("Ran", path.name, flush=True)


if __name__ == "__main__":
    main()
