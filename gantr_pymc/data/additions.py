"""The arguments that add to what a model's rows and formula say, and how they may combine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from gantr_pymc.data.formula import slips
from gantr_pymc.data.formula.parsing import SurvivalFormula, parse_formula
from gantr_pymc.data.life_tables import read_background

ADDITIONS = ("earlier", "power", "external", "background", "cure")


def read_additions(
    given: Mapping[str, Any], formula: SurvivalFormula, recurrent: bool, sampling: bool
) -> dict[str, Any]:
    """Those that were given, with any background as a life table."""
    values = ((name, given.get(name)) for name in ADDITIONS)
    found = {name: each for name, each in values if each is not None and each is not False}
    _refuse_clashes(formula, recurrent, sampling, found)
    if "background" in found:
        found["background"] = read_background(found["background"])
    return found


@contextmanager
def about(argument: str) -> Iterator[None]:
    """Say which frame an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {argument}=: {error}") from error


def _refuse_clashes(
    formula: SurvivalFormula, recurrent: bool, sampling: bool, additions: Mapping[str, Any]
) -> None:
    power = additions.get("power")
    if ("earlier" in additions) != (power is not None):
        raise ValueError("earlier= and power= go together: the rows, and what each counts for.")
    if power is not None and not (isinstance(power, Real) and 0 <= float(power) <= 1):
        raise ValueError(f"power must be a number from 0 to 1, not {power!r}.")
    if sampling and (recurrent or formula.random_effects):
        raise ValueError(
            "sampling_weights= is not supported with random effects or recurrent=True, whose "
            "variance it would bias. Put the groups in strata(), or model the first event."
        )
    if recurrent and additions:
        raise ValueError(f"{next(iter(additions))}= is not supported with recurrent=True.")
    if formula.kind in ("Causes", "States") and (refused := {*additions} & {"external", "cure"}):
        raise ValueError(f"{min(refused)}= takes one kind of event, and not {formula.kind}().")


def read_cure(formula: SurvivalFormula, given: Any) -> SurvivalFormula:
    """The terms of the cured share, as the formula's own left side would have them."""
    if given is not True and not isinstance(given, str):
        raise ValueError(f'cure must be True, or terms such as "~ arm", not {given!r}.')
    with about("cure"):
        terms = parse_formula(f"Surv(t, e) ~ {1 if given is True else given.rpartition('~')[2]}")
        if terms.strata or terms.offsets or terms.random_effects:
            raise ValueError("Give plain terms, with no strata, offset or random effect.")
        cure = replace(formula, strata=(), offsets=(), random_effects=(), random_slopes=())
        slips.refuse_outcome_as_covariate(cure := replace(cure, terms=terms.terms))
    return cure
