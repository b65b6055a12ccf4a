"""What draws are turned into: `estimand` answers questions, and `diagnostics` judges the fit."""
