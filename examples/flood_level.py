"""The flow that the Nile exceeds once in 100 years. Its interval is as lopsided as the likelihood."""

from pathlib import Path

import thetahat as th

# The river fell after 1898. Without that step the fit gets the finding `dependent`.
model = "flow ~ gev(loc + step*(year > 1898), scale, shape); z100 = quantile(flow, 0.99, year=1970)"
fit = th.fit(model, Path(__file__).parent / "data" / "nile.csv")
print(fit)
print(fit.interval("z100", level=0.9))
print(fit.interval("survival(flow, 1100, year=1970)"))  # the chance that a year's flow is above 1100

fit.plot().savefig("flood_level.png", dpi=150)
