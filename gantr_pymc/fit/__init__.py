"""The `Fit` that users hold, which is a thin front, and the steps that make one."""
