"""The published methods that a report cites."""

from gantr_pymc.core.posterior import Posterior

_MODEL = {
    "GANTR": "Riva-Palacio, Leisen and Griffin (2022). Survival regression models with dependent "
    "Bayesian nonparametric priors. Journal of the American Statistical Association 117, 1530.",
    "BetaStacy": "Walker and Muliere (1997). Beta-Stacy processes and a generalization of the "
    "Pólya-urn scheme. Annals of Statistics 25, 1762.",
    "LDDP": "De Iorio, Johnson, Müller and Rosner (2009). Bayesian nonparametric nonproportional "
    "hazards survival modeling. Biometrics 65, 762.",
}
_EVERY_FIT = {
    "Software": "Abril-Pla and others (2023). PyMC: a modern, and comprehensive probabilistic "
    "programming framework in Python. PeerJ Computer Science 9, e1516.",
    "Averages over subjects": "Rubin (1981). The Bayesian bootstrap. Annals of Statistics 9, 130.",
}
_CHAINS = {
    "Sampling": "Hoffman and Gelman (2014). The No-U-Turn sampler. Journal of Machine Learning "
    "Research 15, 1593.",
    "Convergence": "Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Rank-normalization, "
    "folding, and localization: an improved R-hat. Bayesian Analysis 16, 667.",
    "Power-scaling": "Kallioinen, Paananen, Bürkner and Vehtari (2024). Detecting and diagnosing "
    "prior and likelihood sensitivity with power-scaling. Statistics and Computing 34, 57.",
    "Reweighting": "Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed importance "
    "sampling. Journal of Machine Learning Research 25, 72.",
}
_ESTIMATORS = {
    "Kaplan-Meier": "Kaplan and Meier (1958). Nonparametric estimation from incomplete "
    "observations. Journal of the American Statistical Association 53, 457.",
    "Aalen-Johansen": "Aalen and Johansen (1978). An empirical transition matrix for "
    "non-homogeneous Markov chains based on censored observations. Scandinavian Journal of "
    "Statistics 5, 141.",
    "Nelson-Aalen": "Aalen (1978). Nonparametric inference for a family of counting processes. "
    "Annals of Statistics 6, 701.",
    "Ghosh-Lin": "Ghosh and Lin (2000). Nonparametric analysis of recurrent events and death. "
    "Biometrics 56, 554.",
    "Turnbull": "Turnbull (1976). The empirical distribution function with arbitrarily grouped, "
    "censored and truncated data. Journal of the Royal Statistical Society B 38, 290.",
}
_ADDITIONS = {
    "sampling_weights=": (
        "Sampling weights",
        "Binder (1992). Fitting Cox's proportional hazards models from survey data. Biometrika "
        "79, 139.",
    ),
    "pool": ("Imputation", "Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley."),
    "earlier=": (
        "Power prior",
        "Ibrahim and Chen (2000). Power prior distributions for regression models. Statistical "
        "Science 15, 46.",
    ),
    "external=": (
        "External counts",
        "Jackson (2023). survextrap: a package for flexible and transparent survival "
        "extrapolation. BMC Medical Research Methodology 23, 282.",
    ),
    "background=": (
        "Excess hazard",
        "Estève, Benhamou, Croasdale and Raymond (1990). Relative survival and the estimation of "
        "net survival. Statistics in Medicine 9, 529.",
    ),
    "cure=": (
        "Cure",
        "Berkson and Gage (1952). Survival curve for cancer patients following treatment. Journal "
        "of the American Statistical Association 47, 501.",
    ),
}


def references(posterior: Posterior, used: list[str]) -> dict[str, str]:
    """For each method that a fit and its plots rest on, its source."""
    families = [each.__name__ for each in type(posterior.model).__mro__]
    found = {name: _MODEL[name] for name in families if name in _MODEL}
    found |= _EVERY_FIT | (_CHAINS if posterior.from_chains else {})
    found |= {name: _ESTIMATORS[name] for name in used if name in _ESTIMATORS}
    return found | dict(_ADDITIONS[name] for name in used if name in _ADDITIONS)
