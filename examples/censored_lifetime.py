"""The B10 life of a bearing, from a simulated test that stops at 900 hours with many units still running."""

import numpy as np

import thetahat as th

life = 1000 * np.random.default_rng(3).weibull(2.0, 30)
test = {"hours": np.minimum(life, 900), "failed": life <= 900}

fit = th.fit("censored(hours, failed) ~ weibull(shape, scale); b10 = quantile(hours, 0.1)", test)
print(fit)
print(fit.interval("b10", side="lower"))  # a warranty needs only the lower limit

fit.plot().savefig("censored_lifetime.png", dpi=150)
