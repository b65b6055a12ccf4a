"""Saving and loading fits.

`file` lays out the file. A model goes in as one of `blueprints`, its data as `frames`, and both in
JSON `values`. `migration` reads earlier formats.
"""

from gantr_pymc.storage.file import load, save

__all__ = ["load", "save"]
