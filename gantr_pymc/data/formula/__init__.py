"""The language of formulas.

`parsing` splits the text into expressions, `expression` says what those may hold, and `evaluator`
computes them on a data frame. `slips` and `operators` refuse what would be misread.
"""
