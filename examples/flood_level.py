"""The flow that the Nile exceeds once in 100 years. Its interval is as lopsided as the likelihood."""

from pathlib import Path

import thetahat as th

fit = th.fit("flow ~ gev(loc, scale, shape); z100 = quantile(flow, 0.99)", Path(__file__).parent / "data" / "nile.csv")
print(fit)
print(fit.interval("z100", level=0.9))
print(fit.interval("survival(flow, 1400)"))  # the chance that a year's flow is above 1400

fit.plot().savefig("flood_level.png", dpi=150)
