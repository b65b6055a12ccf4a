"""Work that takes many fits: cross-validation, comparison and prior scenarios."""
