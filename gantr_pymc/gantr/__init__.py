"""The GANTR model of Riva-Palacio, Leisen and Griffin.

S(t | X) = exp(-sum_i f_i(beta, X) mu_i(0, t]), where mu is a compound random measure.
`regressions` gives the rates f. `scores` and `baseline` describe mu: how a jump is shared among the
risks, and its size over time. `likelihood` says how often it jumps and integrates it out,
`structure` picks the parts that suit the data, and `model` joins them. Each part is an ordinary
PyTensor expression.
"""
