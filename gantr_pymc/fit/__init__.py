"""The `Fit` that users hold: a thin front for everything below it."""
