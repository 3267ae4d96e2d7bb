"""The mean, the median and a trimmed mean: first on normal data, then with one value in ten from a wider normal."""

import numpy as np
from scipy.stats import trim_mean

import thetahat as th

estimators = {"mean": "ml", "median": np.median, "trimmed": lambda y: trim_mean(y, 0.1)}
options = {"n": [10, 40, 160], "estimators": estimators, "intervals": ["wald"], "targets": ["mu"], "reps": 500}

print(th.audit("y ~ normal(mu, sd)", truth={"mu": 0, "sd": 1}, **options))

outliers = "y ~ mixture(0.9, normal(mu, 1), normal(mu, 10))"
contaminated = th.audit("y ~ normal(mu, sd)", truth={"mu": 0}, true_model=outliers, **options)
print(contaminated)

contaminated.plot().savefig("estimator_comparison.png", dpi=150)
