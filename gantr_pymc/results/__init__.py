"""What draws are turned into: `questions` give an `estimand`, and `diagnostics` judge the fit."""
