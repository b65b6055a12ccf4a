"""With no true effect, how often does a simulated trial succeed under each one-sided rule?"""

import argparse

import gantr_pymc as gantr


def rules(fit: gantr.Fit) -> dict[float, bool]:
    harm = fit.hazard_ratios()["P(>1)"].item()
    return {level: harm < level for level in (0.025, 0.05, 0.1, 0.25)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    model = gantr.GANTR("Surv(time, event) ~ hormon", gantr.datasets.load("gbsg"))
    plan = {"treatment": "hormon", "size": 200, "accrual": 730, "events": 80, "dropout": 1e-4}
    run = {"trials": given.trials, "n_jobs": given.jobs, "random_seed": 1, "draws": 400}
    source = model.fit("map", random_seed=1)
    print(gantr.probability_of_success(source, rules, **plan, null=True, **run))
