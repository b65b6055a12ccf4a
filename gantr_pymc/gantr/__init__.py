"""The GANTR model of Riva-Palacio, Leisen and Griffin.

S(t | X) = exp(-sum_i f_i(beta, X) mu_i(0, t]), where mu is a compound random measure.
`regression` gives the rates f, `scores` and `profiles` describe mu, `likelihood` integrates mu
out, and `model` joins them. Each part is an ordinary PyTensor expression.
"""
