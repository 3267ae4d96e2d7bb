"""The restricted likelihood (REML) of a model that is Gaussian and linear in its fixed effects."""
