"""Dealing a model's options and priors out to the models of its competing causes.

An option holds for every cause, unless it is a dict by cause. So does an entry of ``priors``,
unless its key is a cause, and its value the priors for that cause alone.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gantr_pymc.data import Design, Sample

_NOT_OPTIONS = ("priors", "structure", "context")


def models_by_cause(
    family: Callable[..., Any],
    whole: Sample,
    samples: Sequence[Sample],
    options: Mapping[str, Any],
    priors: Mapping[Any, Any],
) -> list[Any]:
    """A model of the ``family`` for each cause's sample."""
    causes, models = whole.outcome.causes, []
    find = whole.outcome.transitions.find
    own = {causes[find(key)]: x for key, x in priors.items() if _is_cause(key, x, whole)}
    shared = {key: x for key, x in priors.items() if not _is_cause(key, x, whole)}
    for at, sample in enumerate(samples):
        chosen = _options_of(at, options, whole)
        if whole.resolved:
            sample = replace(sample, resolved=whole.resolved["causes"][at])
            chosen = {name: x for name, x in sample.resolved.items() if name not in _NOT_OPTIONS}
        model = family(whole.formula, sample, **chosen)
        # A cause with few events may have one risk, and so lack some parameters.
        usable = {k: x for k, x in shared.items() if k in (*model.parameters, *model.reported)}
        for changes in filter(None, [usable, own.get(causes[at])]):
            model = model.with_priors(changes)
        models.append(model)
    if unknown := [name for name in shared if not any(name in x.parameters for x in models)]:
        raise ValueError(
            f"Unknown priors {unknown}. This model has {list(models[0].parameters)}, and the "
            f"causes {list(causes)}."
        )
    return models


def with_own_terms(whole: Sample, samples: Sequence[Sample], given: Any) -> list[Sample]:
    """The causes' samples, each with the terms that the argument ``terms`` leaves it."""
    if not isinstance(given, Mapping | None):
        raise ValueError('terms= goes by transition, as in {"relapse -> death": ["arm", "age"]}.')
    found = [*samples]
    for cause, names in (given or {}).items():
        if isinstance(names, str) and names not in whole.design.terms:
            names = [each.strip(" `~") for each in re.split(r"\+(?![^(]*\))", names)]
        names = [names] if isinstance(names, str) else [x for x in names if x not in ("", "1")]
        kept = {term for name in names for term in whole.design.find_terms(name)}
        at = whole.outcome.transitions.find(cause)
        design = samples[at].design.only(kept, whole.rows.matrix, whole.counts)
        found[at] = _narrowed(samples[at], design)
    return found


def _narrowed(sample: Sample, design: Design) -> Sample:
    outside = {name: _narrowed(each, design) for name, each in sample.outside.items()}
    return replace(sample, design=design, rows=design.narrow(sample.rows), outside=outside)


def _is_cause(key: Any, given: Any, whole: Sample) -> bool:
    """A cause may be called ``b``, as a prior is. That one goes by term, and not by prior."""
    others = {"dist", *whole.design.names, *whole.design.terms, *whole.design.inputs}
    named = bool(whole.outcome.transitions.matching(key))
    return named and isinstance(given, Mapping) and others.isdisjoint(given)


def _options_of(cause: int, options: Mapping[str, Any], whole: Sample) -> dict[str, Any]:
    chosen, find = {}, whole.outcome.transitions.find
    for name, given in options.items():
        if not isinstance(given, Mapping):
            chosen[name] = given
        elif cause in (by_cause := {find(k): x for k, x in given.items()}):
            chosen[name] = by_cause[cause]
    return chosen
