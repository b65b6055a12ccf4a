"""Write the small fit that later releases must be able to open, and what it predicts.

Run ``python -m tests.storage.write_saved_fit`` when the file format gets a new number. Keep the
files of earlier formats.
"""

import warnings
from pathlib import Path

import gantr_pymc as gantr
from gantr_pymc.storage.file import FORMAT_VERSION

FOLDER = Path(__file__).parent / "saved"


def predictions(fit):
    curves = fit.survival(fit.model.sample.frame[::10], [10, 100, 300])
    return curves.mean(["chain", "draw"]).to_pandas()


if __name__ == "__main__":
    data = gantr.datasets.load("veteran")[::3]
    model = gantr.GANTR("Surv(time, event) ~ arm + karno", data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gantr.FitWarning)  # too few draws, to keep the file small
        fit = model.fit(draws=10, chains=2, random_seed=1, progressbar=False)
    fit.save(FOLDER / f"format_{FORMAT_VERSION}.nc")
    predictions(fit).to_csv(FOLDER / f"format_{FORMAT_VERSION}.csv")
