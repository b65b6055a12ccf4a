"""The Veterans' Administration lung cancer trial, whose two arms' curves cross."""

from pathlib import Path

import gantr_pymc as gantr


def build() -> gantr.GANTR:
    """The default model, in which every effect may change over time."""
    data = gantr.datasets.load("veteran")
    return gantr.GANTR("Surv(time, event) ~ arm + celltype + karno + age", data)


if __name__ == "__main__":
    model = build()
    print(model, end="\n\n")
    fit = model.fit(random_seed=1)
    print(fit)

    path = Path("output/veteran.png")
    path.parent.mkdir(exist_ok=True)
    fit.plot_survival(by="arm", until=500).savefig(path, dpi=150)
    print(f"\nWrote {path}")
