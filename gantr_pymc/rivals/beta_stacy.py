"""The beta-Stacy process, with proportional effects of covariates."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from gantr_pymc.backend.batches import chunks, run_all
from gantr_pymc.backend.graphs import OverDraws, Tensor, Variables, as_data
from gantr_pymc.core.model import Guidance, Remedies
from gantr_pymc.core.parameters import POSITIVE, Parameter, coefficients
from gantr_pymc.core.priors import Prior
from gantr_pymc.data import Rows
from gantr_pymc.rivals import beta_process
from gantr_pymc.rivals.anchor import Weibull, anchor_parameters
from gantr_pymc.rivals.rival import Rival

# The size of the working arrays for one row or point, in numbers.
_WIDTH = 128


class BetaStacy(Rival):
    """The beta-Stacy process of Walker and Muliere, as the baseline of proportional hazards.

    S(t | x) = S(t) ** exp(x'beta), where the random curve S has a Weibull anchor S_0 as its mean.
    Its precision function is c / S_0(t), so that the anchor counts as c more subjects at risk at
    every time. The likelihood integrates S out, and curves are drawn from its conjugate
    posterior. As c goes to zero they tend to Kaplan-Meier, and as c grows, to the anchor.

    Parameters
    ----------
    formula : str
        ``Surv(time, event) ~ terms``, or ``Surv(entry, time, event) ~ terms`` for delayed entry.
    data : DataFrame
    priors : dict, optional
        For ``beta``; ``median`` and ``shape`` of the anchor; and ``precision``, which is c.
    weights, missing, id, recurrent
        As for `GANTR`.

    Examples
    --------
    >>> list(gantr.BetaStacy("Surv(time, event) ~ arm", veteran).parameters)
    ['beta', 'median', 'shape', 'precision']
    """

    def default_parameters(self) -> dict[str, Parameter]:
        # 1 / c is then exponential, with its mode at zero, where the curve is the anchor.
        precision = Parameter(Prior("InverseGamma", alpha=1, beta=10), POSITIVE)
        anchor = anchor_parameters(self.sample.pooled.outcome)
        return coefficients(self.sample.design) | anchor | {"precision": precision}

    def log_likelihood(self, variables: dict[str, Tensor]) -> Tensor:
        if all(parameter.is_fixed for parameter in self.parameters.values()):
            pm.Normal("idle")  # all is conjugate then, but PyMC needs a variable to draw
        return self._process(
            variables, beta_process.BreakPoints(self.sample.pooled.outcome)
        ).log_likelihood()

    def latent_draws(
        self, draws: xr.Dataset, rng: np.random.Generator, *, prior: bool = False
    ) -> xr.Dataset:
        """One path of -log S for each draw, just before and at each time of a grid."""
        outcome = self.sample.pooled.outcome
        span = outcome.end - outcome.origin
        # Quantiles trace a curve in as many even steps, and so meet each of its kinks.
        shares = np.append(np.arange(64) / 64, np.geomspace(1, 4, 30))
        grid = outcome.query(outcome.origin + span * shares, extrapolate=True)
        line = beta_process.BreakPoints(outcome, grid)
        kept = np.union1d(line.events, np.searchsorted(line.points, grid))

        def tensors(variables: Variables) -> list[Tensor]:
            process = self._process(variables, line)
            if prior:  # nobody is at risk, and there are no events
                return [process.hazards, process.precision[None]]
            return [process.hazards, process.tilts, *process.jumps(variables["shift"])]

        evaluate, count = OverDraws(tensors), draws.sizes["sample"]
        paths, jumps = np.zeros((2, count, len(kept)))

        def fill(task: tuple[slice, np.random.Generator]) -> None:
            part, own = task
            some = draws.isel(sample=part)
            steps = np.zeros((some.sizes["sample"], len(line.points)))
            # On nodes that are shifted at random, a draw among them has the continuous law.
            shifts = own.random((len(steps), len(line.events))) - 0.5
            hazards, tilts, *nodes = evaluate(some.assign(shift=(("sample", "event"), shifts)))
            if nodes:
                steps[:, line.events] = beta_process.draw_jumps(nodes[0], nodes[1], own)
            jumps[part] = steps[:, kept]
            precision = some["precision"].to_numpy()[:, None]
            steps[:, 1:] += beta_process.draw_increments(precision, hazards, tilts, own)
            paths[part] = steps.cumsum(axis=1)[:, kept]

        parts = list(chunks(count, (8 if prior else _WIDTH) * (len(outcome) + len(line.points))))
        run_all(fill, zip(parts, rng.spawn(len(parts)), strict=True), "Drawing curves")
        dims = ("sample", "path_point")
        coords = {"path_time": ("path_point", line.points[kept])}
        return xr.Dataset({"path": (dims, paths), "jump": (dims, jumps)}, coords)

    def log_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        grid, path, jump = (draws[name].to_numpy() for name in ("path_time", "path", "jump"))
        times = np.maximum(times, grid[0])
        left = np.searchsorted(grid, times, side="right") - 1
        right = np.minimum(left + 1, len(grid) - 1)
        risk, hazards = self._risk_and_hazard(
            draws, self.covariates(rows), np.stack([grid[left], times, grid[right]])
        )
        # Between points a path grows in step with the anchor, and after the last it follows it.
        start, now, end = hazards.transpose(1, 0, 2)
        growth = np.maximum(path[:, right] - jump[:, right] - path[:, left], 0)
        rate = np.divide(growth, end - start, out=np.ones_like(now), where=end > start)
        return -risk[:, :, None] * (path[:, left] + rate * (now - start))[:, None, :]

    def mean_survival(self, draws: xr.Dataset, rows: Rows, times: np.ndarray) -> np.ndarray:
        """The mean over paths. The mode has no path, and gets the exact conditional mean."""
        if "path" in draws:
            return super().mean_survival(draws, rows, times)
        line = beta_process.BreakPoints(self.sample.pooled.outcome, times)
        places = np.searchsorted(line.points, times)

        def curves(variables: Variables, covariates: Tensor) -> list[Tensor]:
            risk = pt.exp(self.linear_predictor(variables, covariates))
            return [pt.exp(self._process(variables, line).log_mean_survival(risk)[:, places])]

        evaluate, total = OverDraws(curves), np.zeros((len(rows), len(times)))
        for some in chunks(len(rows), _WIDTH * len(line.points)):
            covariates = self.covariates(rows[some])
            for part in chunks(draws.sizes["sample"], len(covariates) * _WIDTH * len(line.points)):
                total[some] += evaluate(draws.isel(sample=part), covariates)[0].sum(axis=0)
        return total / draws.sizes["sample"]

    def leave_one_out(self, draws: xr.Dataset) -> np.ndarray:
        outcome, _, inverse = self.sample.pooled
        line = beta_process.BreakPoints(outcome)

        def tensors(variables: Variables) -> list[Tensor]:
            own = self._process(variables, line)
            return [own.risk, own.precision * own.hazards, own.tilts, *own.jumps(), own.log_levels]

        evaluate = OverDraws(tensors)

        def terms(part: slice) -> np.ndarray:
            risk, masses, tilts, *jumps = evaluate(draws.isel(sample=part))
            return beta_process.conditional_terms(line, risk, masses, tilts, jumps)

        parts = chunks(draws.sizes["sample"], _WIDTH * len(outcome))
        return np.vstack(run_all(terms, parts, "Weighing the draws"))[:, inverse]

    def guidance(self) -> Guidance:
        remedies = Remedies(
            baseline="Let precision be smaller with priors=, or try GANTR.",
            varying="This model's hazards are proportional. Try GANTR or GPHazard.",
        )
        return Guidance(remedies=remedies)

    def describe(self) -> list[str]:
        return ["Baseline: a beta-Stacy process around a Weibull curve; hazards are proportional"]

    def _process(
        self, variables: Variables, line: beta_process.BreakPoints
    ) -> beta_process.Process:
        covariates = as_data(self.covariates(self.sample.pooled.rows), "rows.covariates")
        risk = pt.exp(self.linear_predictor(variables, covariates) + self.shifts(variables))
        return beta_process.Process(line, Weibull.of(variables), variables["precision"], risk)

    @cached_property
    def _risk_and_hazard(self) -> OverDraws:
        """exp(x'beta) for some covariates, and H_0 at some times."""
        return OverDraws(
            lambda variables, covariates, times: [
                pt.exp(self.linear_predictor(variables, covariates)),
                Weibull.of(variables).cumulative_hazard(times),
            ]
        )
