"""Polynomials fitted to a noisy sine. A low degree is biased, a high one is variable, and the best lies between."""

import numpy as np

import thetahat as th

polynomials = {
    degree: lambda data, k=degree: np.polynomial.Polynomial.fit(data["x"], data["y"], k) for degree in range(11)
}

study = th.audit(
    "y ~ normal(2*sin(1.5*x), 1)",
    data={"x": np.linspace(0, 5, 25)},
    estimators=polynomials,
    curve="mean",
    grid={"x": np.linspace(0, 5, 200)},
    reps=300,
)
print(study)

study.plot().savefig("bias_and_variance.png", dpi=150)
