"""The features from which a seed draws a whole `Study`.

A feature is a function that changes the study, with a weight for each of its levels. They act in
the order of this file. Each has a random stream of its own, so a new one leaves the others' draws
as they were. It may return another name for its level, where the study so far rules that out.
"""

import zlib
from collections.abc import Callable

import numpy as np
from scipy import special, stats
from studies import EDGES, MIDDLES, AfterRelapse, Hazard, Study

FEATURES: dict[str, tuple[Callable, dict[str, float]]] = {}


def draw_study(seed: int) -> Study:
    """One level of every feature."""
    study = Study()
    for name, (change, weights) in FEATURES.items():
        rng, shares = np.random.default_rng([seed, zlib.crc32(name.encode())]), [*weights.values()]
        level = str(rng.choice([*weights], p=np.divide(shares, sum(shares))))
        study.features[name] = change(study, level, rng) or level
    return study


def feature(**weights: float) -> Callable:
    """Add a function of the study, the level and a generator to the `FEATURES`."""

    def add(change: Callable) -> Callable:
        FEATURES[change.__name__] = change, weights
        return change

    return add


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@feature(survival=9, causes=3, recurrent=3, marker=2, visits=2, current_status=1)
def outcome(study, level, rng):
    study.outcome, count, jitter = level, rng.integers(3, 11), rng.choice([0, 0.1, 0.45])
    if level == "marker":
        study.marker_effect = rng.uniform(0.3, 1.1)
    if level == "visits":
        study.visits = lambda rng, n: (
            (np.arange(1, count + 1) + rng.uniform(-jitter, jitter, (n, count))) / (count + jitter)
        )
    if level == "current_status":
        study.visits = lambda rng, n: rng.uniform(0.01, 1, (n, 1))


@feature(small=3, medium=4, large=2)
def size(study, level, rng):
    limits = {"small": (80, 250), "medium": (250, 1000), "large": (1000, 4000)}[level]
    study.size = round(log_uniform(rng, *limits))


def _cumulative(shape, rng):
    t, power, at = EDGES, rng.uniform(1.4, 4), rng.uniform(0.2, 0.6)
    return {
        "constant": t,
        "rising": t**power,
        "falling": t ** rng.uniform(0.4, 0.8),
        "bathtub": t**0.5 + 1.5 * t**5,
        "hump": np.log1p((t / at) ** power),
        "plateau": -np.expm1(-t * 3 / at),
        "step": t + (log_uniform(rng, 0.2, 5) - 1) * np.maximum(t - at, 0),
        "late_onset": np.maximum(t - at / 2, 0) ** rng.uniform(1, 2),
        "waves": 0.4 * t + stats.norm.cdf(t, [[at / 2], [at + 0.2]], 0.04).mean(axis=0),
    }[shape]


_SHAPES = (
    "constant",
    "rising",
    "falling",
    "bathtub",
    "hump",
    "plateau",
    "step",
    "late_onset",
    "waves",
)


@feature(**dict.fromkeys(_SHAPES, 1))
def baseline(study, level, rng):
    shapes = [level, rng.choice(_SHAPES)] if study.outcome == "causes" else [level]
    rises = [np.diff(_cumulative(shape, rng)) for shape in shapes]
    study.hazards = [Hazard(each / each.sum(), 0 * MIDDLES, np.zeros(0)) for each in rises]


@feature(few=1, many=2, most=1)
def events(study, level, rng):
    limits = {"few": (0.25, 0.5), "many": (0.5, 1.5), "most": (1.5, 3.5)}[level]
    scale = {"recurrent": 2, "causes": 0.7}.get(study.outcome, 1)
    study.hazards = [
        each._replace(baseline=each.baseline * scale * log_uniform(rng, *limits))
        for each in study.hazards
    ]


def _effect(shape, rng):
    size, at = rng.choice([-1, 1]) * rng.uniform(0.2, 0.9), rng.uniform(0.15, 0.5)
    return {
        "none": 0 * MIDDLES,
        "proportional": size + 0 * MIDDLES,
        "strong": np.sign(size) * rng.uniform(1.2, 2.3) + 0 * MIDDLES,
        "delayed": size * (at < MIDDLES),
        "waning": 1.5 * size * np.exp(-MIDDLES / at),
        "crossing": size * np.tanh((at - MIDDLES) / 0.2),
        "temporary": -2 * abs(size) * (at / 4 < MIDDLES) * np.where(at + 0.1 > MIDDLES, 1, 0.4),
    }[shape]


@feature(none=2, proportional=4, strong=1, delayed=1, waning=1, crossing=1, temporary=1)
def effect(study, level, rng):
    shapes = level, rng.choice(["none", "proportional"])
    pairs = zip(study.hazards, shapes, strict=False)
    study.hazards = [each._replace(arm=_effect(shape, rng)) for each, shape in pairs]


@feature(none=2, few=5, several=2, many=1)
def covariates(study, level, rng):
    limits = {"none": (0, 1), "few": (1, 4), "several": (4, 10), "many": (15, 31)}[level]
    count = rng.integers(*limits)
    real = np.arange(count) < max(count * rng.uniform(0.2, 1), 1)
    study.hazards = [x._replace(slopes=real * rng.normal(size=count)) for x in study.hazards]


@feature(weak=2, moderate=2, strong=1)
def strength(study, level, rng):
    """The standard deviation of the log hazard that independent covariates would give."""
    if not study.columns:
        return "none"
    sd = rng.uniform(*{"weak": (0.1, 0.4), "moderate": (0.4, 1), "strong": (1, 2)}[level])
    sd = min(sd, 0.9) if study.outcome == "recurrent" else sd  # or some would have thousands
    study.hazards = [
        each._replace(slopes=each.slopes * sd / np.linalg.norm(each.slopes))
        for each in study.hazards
    ]


@feature(normal=3, skewed=1, binary=1, correlated=1, fading=1)
def spread(study, level, rng):
    if not study.columns:
        return "none"
    if level == "skewed":
        study.covariates = lambda rng, shape: (rng.gamma(4, size=shape) - 4) / 2
    if level == "binary":
        study.covariates = lambda rng, shape: ((rng.random(shape) < 0.3) - 0.3) / 0.21**0.5
    if level == "correlated":
        study.correlation = rng.uniform(0.2, 0.6)
    if level == "fading":
        study.fading = 0.3 + np.exp(-MIDDLES / rng.uniform(0.2, 0.6))


@feature(equal=3, unequal=1, confounded=1)
def allocation(study, level, rng):
    if level == "confounded" and not study.columns:
        return "equal"
    study.treated = rng.uniform(0.2, 0.33) if level == "unequal" else 0.5
    study.confounding = rng.uniform(0.5, 1.2) if level == "confounded" else 0


@feature(none=14, strata=2, centres=1, clusters=1, families=1, confounded=0.5, telling_size=0.5)
def groups(study, level, rng):
    if level == "strata":
        study.strata = rng.normal(0, 0.5, (3, 1)) + rng.normal(0, 0.8, (3, 1)) * (MIDDLES - 0.4)
    elif level == "none" or study.outcome in ("recurrent", "marker"):
        return "none"
    elif level in ("centres", "clusters"):
        mean = max(study.size / rng.uniform(15, 60), 3)
        study.group_sizes = lambda rng, u: 1 + rng.poisson(rng.gamma(4, (mean - 1) / 4, len(u)))
        study.arm_by_group = level == "clusters"
    elif level == "telling_size":
        study.group_sizes = lambda rng, u: 1 + rng.poisson(4 * np.exp(-0.6 * u.clip(-2, 2)))
    else:
        most = rng.integers(2, 6)
        study.group_sizes = lambda rng, u: rng.integers(2, most + 1, len(u))
        study.group_confounding = 1.0 if level == "confounded" else 0.0


@feature(normal=1, gamma=1, two_kinds=1, unequal=1)
def frailty(study, level, rng):
    """It is a group's, or else a subject's own, which the model sees only if events recur."""
    if not study.group_sizes and study.outcome != "recurrent" and rng.random() < 0.8:
        return "none"
    sd = rng.uniform(0.3, 1.2)
    study.frailty_sd = (sd, sd * rng.choice([0.5, 1.5]) if level == "unequal" else sd)
    if level == "gamma":
        mean, scale = special.digamma(2), special.polygamma(1, 2) ** 0.5
        study.frailty = lambda rng, count: (np.log(rng.gamma(2, size=count)) - mean) / scale
    if level == "two_kinds":
        study.frailty = lambda rng, count: 2.5 * (rng.random(count) < 0.2) - 0.5


@feature(none=3, delayed=1)
def entry(study, level, rng):
    if level == "none" or study.outcome == "current_status":
        return "none"
    late, latest = rng.uniform(0.5, 0.85), rng.uniform(0.3, 0.8)
    study.entry = lambda rng, count: rng.uniform(0, latest, count) * (rng.random(count) < late)


@feature(at_the_end=2, staggered=3, dropout=2, by_arm=1, by_risk=1)
def censoring(study, level, rng):
    if study.outcome == "current_status" or (level == "by_risk" and not study.columns):
        return "at_the_end"
    first, mean = rng.uniform(0.1, 0.7), rng.uniform(0.7, 2)
    study.censoring = {
        "at_the_end": study.censoring,
        "staggered": lambda rng, people: rng.uniform(first, 1, len(people)),
        "dropout": lambda rng, people: rng.exponential(mean, len(people)),
        "by_arm": lambda rng, people: (
            rng.uniform(0.5, 1, len(people)) * 0.6 ** people["arm"].values
        ),
        "by_risk": lambda rng, people: rng.exponential(mean * np.exp(-0.7 * people["x0"].values)),
    }[level]


@feature(none=4, fine=2, coarse=2)
def rounding(study, level, rng):
    if study.outcome not in ("survival", "causes"):
        return "none"
    study.steps = {"none": None, "fine": 120, "coarse": rng.choice([6, 12, 24])}[level]


def _another_hazard(study, rng, total):
    """One that is proportional in the arm and the covariates."""
    rises, slopes = (
        np.diff(_cumulative(rng.choice(_SHAPES), rng)),
        rng.normal(size=len(study.columns)),
    )
    slopes *= rng.uniform(0.1, 0.7) / max(np.linalg.norm(slopes), 1e-9)
    return Hazard(
        total * rises / rises.sum(), _effect(rng.choice(["none", "proportional"]), rng), slopes
    )


@feature(none=3, forward=2, reset=2, both=1)
def clock(study, level, rng):
    """Some competing causes become illness and death."""
    if study.outcome != "causes" or level == "none":
        return "none"
    reset = {"forward": 0, "reset": 1, "both": 0.5}[level]
    study.after_relapse = AfterRelapse(_another_hazard(study, rng, log_uniform(rng, 1, 6)), reset)


@feature(none=3, independent=1, dependent=3)
def death(study, level, rng):
    """It ends the recurrences, and may come sooner to the frail."""
    if study.outcome != "recurrent" or level == "none":
        return "none"
    association = rng.uniform(0.5, 1.5) if level == "dependent" else 0
    hazard = _another_hazard(study, rng, log_uniform(rng, 0.3, 1.5))
    study.hazards = [*study.hazards, hazard._replace(association=association)]


@feature(none=1, varying=2)
def random_slope(study, level, rng):
    if study.features["groups"] != "centres" or level == "none":
        return "none"
    study.random_slope = rng.uniform(0.1, 0.7), rng.uniform(-0.6, 0.6)


@feature(none=15, by_risk=1, by_outcome=1, propensity=1)
def sampling(study, level, rng):
    """Who is sampled depends on what the model cannot see, and weights undo that."""
    if level == "none" or study.group_sizes or study.outcome == "recurrent":
        return "none"
    tilt, rare = rng.uniform(0.4, 1), rng.uniform(0.1, 0.4)
    if level != "by_outcome" and not study.frailty_sd[0]:
        study.frailty_sd = (rng.uniform(0.4, 0.9),) * 2
    study.sampled = {
        "by_risk": lambda people: special.expit(tilt * people["frailty"].clip(-2, 2) - 0.7),
        "by_outcome": lambda people: rare + (0.6 - rare) * people["event"],
        "propensity": lambda people: (
            0.7 * special.expit(tilt * (2 * people["arm"] - 1) * people["frailty"].clip(-2.5, 2.5))
        ),
    }[level]


@feature(none=2, imputed=1)
def gaps(study, level, rng):
    """Only where the usual imputation by linear regression is nearly right."""
    features = study.features
    plain = study.outcome == "survival" and not (study.group_sizes or study.sampled)
    plain &= features["spread"] in ("normal", "correlated") and features["entry"] == "none"
    plain &= features["censoring"] != "by_risk" and features["strength"] != "strong"
    if level == "none" or not plain or len(study.columns) > 9:
        return "none"
    study.gaps = rng.uniform(0.15, 0.4)


@feature(none=5, life_table=1)
def background(study, level, rng):
    if study.outcome not in ("survival", "visits", "marker") or study.gaps:
        return "none"
    study.background = level != "none"


@feature(none=3, cured=1)
def cure(study, level, rng):
    """The others have nearly all had their event by the end."""
    features = study.features
    plain = study.outcome == "survival" and not (study.frailty_sd[0] or study.gaps)
    if level == "none" or not plain or features["strength"] == "strong":
        return "none"
    [hazard] = study.hazards
    total = rng.uniform(4, 8) * np.exp(-min(hazard.arm.mean(), 0))
    study.hazards = [hazard._replace(baseline=total * hazard.baseline / hazard.baseline.sum())]
    study.cure = rng.uniform(-1.5, 0.5) + np.array([0, rng.uniform(-0.7, 0.7)])


@feature(none=10, earlier=1, registry=1)
def evidence(study, level, rng):
    plain = study.outcome == "survival" and not study.steps and study.cure is None
    if study.group_sizes or study.outcome == "recurrent" or (level == "registry" and not plain):
        return "none"
    study.evidence, longer, earlier = level, study.censoring, study.entry
    if level == "registry":  # which goes on for twice as long as the study
        study.censoring = lambda rng, people: np.minimum(longer(rng, people), 0.5)
        study.entry = lambda rng, count: earlier(rng, count) / 2
