"""`linear(...)`: a linear predictor in the notation of Wilkinson and Rogers (1973), with lme4's group terms.

formula     the algebra of terms. It needs no table.
coding      terms and levels -> coefficients and their names
splines     knots, and the natural cubic basis
smooths     the basis of a penalised spline, whose coefficients are latents
expansion   coefficients -> graphs, in which a factor is one gather
predictor   what a Model tells about each of its predictors
"""
