"""Every figure. These take plain arrays and tables, and compute nothing from a fit."""
