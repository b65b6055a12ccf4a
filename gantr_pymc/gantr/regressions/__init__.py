"""The rates f_i(beta, X) of equation (7): the base class, the default, the paper's and a user's."""
