"""The software that a fit's numbers depend on."""

import platform
from importlib.metadata import version

_PACKAGES = "gantr-pymc pymc pytensor nutpie numba arviz numpy scipy pandas xarray formulaic"


def current_versions() -> dict[str, str]:
    """The versions of Python and of those packages in this process."""
    packages = {name: version(name) for name in _PACKAGES.split()}
    return {"python": platform.python_version(), **packages}
