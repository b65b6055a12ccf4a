"""Reading the options of NUTS, and choosing the sampler that honours them all."""

import inspect
from collections.abc import Mapping
from typing import Any

import joblib
import pymc as pm

from gantr_pymc.guards.limits import MAX_DRAWS, read_choice, read_count, refuse_over
from gantr_pymc.guards.messages import warn

_DEFAULTS: dict[str, Any] = {"chains": 4, "tune": 500, "target_accept": 0.9, "nuts": {}}
_FIXED = {"model", "draws", "random_seed", "progressbar", "return_inferencedata", "var_names"}
_OF_SAMPLE = {*inspect.signature(pm.sample).parameters} - {"kwargs"}
_OPTIONS = sorted({*_OF_SAMPLE, *_DEFAULTS} - _FIXED)
_NUTPIE_OPTIONS = {"chains", "tune", "cores", "nuts", "initvals"}
# Names that a sampler would accept in nuts=, unchecked, and the argument of fit to use for each.
_OF_THE_RUN = {name: name for name in _OF_SAMPLE} | {
    **dict.fromkeys(["seed", "rng", "rngs"], "random_seed"),
    **dict.fromkeys(["num_draws", "num_samples"], "draws"),
    **dict.fromkeys(["num_tune", "num_warmup"], "tune"),
    "num_chains": "chains",
    "progress_bar": "progressbar",
    "start": "initvals",
}
_OF_PYMC = sorted(
    {name for step in pm.NUTS.__mro__[:2] for name in inspect.signature(step).parameters}
    - {"vars", "kwargs", "pytensor_kwargs", *_OF_THE_RUN}
)
_MOST_CHAINS = 1000


def read_settings(
    draws: int, options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Arguments of ``pm.sample``: a user's ``options`` over a model's ``defaults`` and ours."""
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ValueError(f"Unknown options {unknown} for NUTS. Choose from {_OPTIONS}.")
    settings = {**_DEFAULTS, **defaults, **options}
    if not isinstance(settings["nuts"], Mapping):
        raise ValueError(
            'nuts= takes a dict of the sampler\'s settings, as in {"max_treedepth": 12}.'
        )
    for name in settings["nuts"]:
        if name in _OF_THE_RUN:
            raise ValueError(f"{name!r} does not belong in nuts=. Give fit {_OF_THE_RUN[name]}=.")
    if "target_accept" in options.keys() & settings["nuts"].keys():
        raise ValueError("Give target_accept once: by itself, or in nuts=.")
    settings["nuts"] = {"target_accept": settings.pop("target_accept"), **settings["nuts"]}
    chains = read_count("chains", settings["chains"], 1, _MOST_CHAINS)
    settings["cores"] = settings.get("cores") or min(chains, joblib.cpu_count())
    read_count("cores", settings["cores"], 1, 10_000)
    steps = draws + read_count("tune", settings["tune"], 0, MAX_DRAWS)
    refuse_over(chains * steps, MAX_DRAWS, "draws and tuning steps in all", "Ask for fewer.")
    if not 0 < settings["nuts"]["target_accept"] < 1:
        raise ValueError("target_accept must be between 0 and 1, such as 0.95.")
    return settings


def choose_sampler(settings: dict[str, Any], stepped: list[str]) -> str:
    """The sampler that honours every option. ``nuts_sampler`` is taken out of the settings.

    ``stepped`` names the variables that have no gradient: cut points, and discrete ones.
    """
    asked = settings.pop("nuts_sampler", None)
    if asked is not None:
        read_choice("nuts_sampler", asked, "nutpie", "pymc", "numpyro", "blackjax")
    others = sorted(settings.keys() - _NUTPIE_OPTIONS)
    if not isinstance(settings.get("initvals"), dict | None):
        others.append("initvals for each chain")
    if stepped and asked not in (None, "pymc"):
        raise ValueError(
            f"{asked} cannot sample a cut point or a discrete variable, such as {stepped[0]!r}. "
            'Use nuts_sampler="pymc".'
        )
    if asked == "nutpie" and others:
        raise ValueError(f'nutpie cannot take {others} here. Use nuts_sampler="pymc".')
    if asked is None and others and not stepped:
        warn(
            f"Only PyMC's own NUTS takes {others} here, so it runs in place of nutpie, and is "
            'slower. Pass nuts_sampler="pymc" to say that you mean it.',
        )
    sampler = asked or ("pymc" if others or stepped else "nutpie")
    if sampler == "pymc":  # which would ignore a misspelt setting
        for name in settings["nuts"]:
            read_choice("a setting in nuts=", name, *_OF_PYMC)
        read_count("max_treedepth", settings["nuts"].get("max_treedepth", 1), 1, 30)
    return sampler
