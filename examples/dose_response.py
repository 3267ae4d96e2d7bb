"""The EC50 of each compound on a simulated plate. The last one does nothing, and gets a finding for it."""

import warnings

import numpy as np

import thetahat as th

conc = np.tile(np.repeat(np.geomspace(0.01, 30, 8), 2), 4)
ec50, top = np.repeat([0.1, 0.6, 2.0, 1.0], 16), np.repeat([2.0, 1.8, 2.1, 0.2], 16)
signal = 0.2 + (top - 0.2) / (1 + ec50 / conc) + np.random.default_rng(1).normal(0, 0.08, 64)
plate = {"compound": np.repeat(["A", "B", "C", "D"], 16), "conc": conc, "signal": signal}

model = "signal ~ normal(low + (top - low)/(1 + (ec50/conc)^hill), sd); ec50 > 0; hill > 0"
with warnings.catch_warnings(action="ignore", category=th.FitWarning):  # the findings are printed
    fits = th.fit_each(model, plate, by="compound")
print(fits)

fit = fits["B"]
print(fit.interval("ec50"))
print(fit.invert("conc", given={"signal": 1.2}, observed=True))  # the concentration of a sample that reads 1.2

fit.plot().savefig("dose_response.png", dpi=150)
