"""What every model shares: the contract in `model`, priors, NUTS, and the posterior mode."""
