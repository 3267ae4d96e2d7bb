"""The size and position of a peak on a falling background, in a simulated spectrum of counts."""

import numpy as np

import thetahat as th

energy = np.arange(100.5, 160)
expected = 120 * np.exp(-(energy - 100) / 35) + 45 * np.exp(-(((energy - 125) / 2) ** 2) / 2)
spectrum = {"energy": energy, "counts": np.random.default_rng(2).poisson(expected)}

model = """
counts ~ poisson(background + peak)
background = level*exp(-(energy - 100)/decay)
peak = events/(width*sqrt(2*pi))*exp(-((energy - mass)/width)^2/2)
events > 0; 1 < width < 10; 105 < mass < 155
"""
fit = th.fit(model, spectrum)
print(fit)
print(fit.predict({"energy": [110, 125]}))

fit.plot().savefig("peak_on_background.png", dpi=150)
fit.report("peak_on_background.html")
