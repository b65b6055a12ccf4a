"""Small random problems for the likelihood and the exact curves."""

import functools

import numpy as np
import pytensor
import pytensor.tensor as pt

import gantr_pymc as gantr

CONTINUOUS = ("rates", "scores", "alpha", "gamma")
CUTS = [0.3, 0.75]


def problem(seed, n=25, d=2, nodes=3, ties=False, entry=False):
    """Keyword arguments for `marginal_log_likelihood`, with a component for each risk."""
    rng = np.random.default_rng(seed)
    time = rng.exponential(size=n) + 0.05
    time = np.ceil(4 * time) / 4 if ties else time
    late = np.floor(8 * time * rng.uniform(0, 0.9, n)) / 8 * (rng.random(n) < 0.7)
    return {
        "time": time,
        "event": rng.random(n) < 0.7,
        "rates": rng.lognormal(0, 0.7, (n, d)),
        "scores": rng.lognormal(-0.3, 0.6, (d, nodes, d)),
        "alpha": rng.lognormal(0, 1),
        "gamma": rng.lognormal(0, 0.5),
        "entry": late if entry else None,
    }


def power_base(powers):
    """kappa_c(t) = t ** powers[c]."""

    def base(start, end):
        start, end = start[:, None] + 1e-300, end[:, None]
        return end**powers - start**powers, powers * end ** (powers - 1)

    return base


evaluate = functools.partial(pytensor.function, mode="FAST_COMPILE")


def value(**arguments):
    return evaluate([], gantr.marginal_log_likelihood(**arguments))().item()


def value_and_gradient(arguments, mode="FAST_COMPILE", shaped=False):
    """A function of the continuous arguments, then if ``shaped`` a base's powers and a profile."""
    named = {name: pt.tensor(shape=(None,) * np.ndim(arguments[name])) for name in CONTINUOUS}
    powers, profile = pt.vector(), pt.matrix()
    shape = {"base": power_base(powers), "profile": (CUTS, profile)} if shaped else {}
    total = gantr.marginal_log_likelihood(**arguments | named | shape)
    inputs = [*named.values(), powers, profile] if shaped else list(named.values())
    return pytensor.function(inputs, [total, *pytensor.grad(total, inputs)], mode=mode)
