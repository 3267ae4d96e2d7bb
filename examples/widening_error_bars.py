"""A nonlinear regression whose error bars widen away from the data. The data are simulated.

    python examples/widening_error_bars.py [picture.png]

The growth was measured only before it levels off. Among the data, a prediction's variance is nearly all noise. Beyond
them, it is nearly all doubt about the parameters, which a plug-in curve would hide.
"""

import sys

import numpy as np

import thetahat as th

rng = np.random.default_rng(2)
day = np.linspace(1, 10, 25)
data = {"day": day, "height": rng.normal(50 / (1 + np.exp(-0.5 * (day - 9))), 1.5)}

post = th.posterior(
    """
    height ~ normal(top/(1 + exp(-rate*(day - middle))), noise)
    top ~ lognormal(4, 0.5)
    rate ~ lognormal(-1, 1)
    middle ~ normal(10, 5)
    noise ~ half_normal(5)
    """,
    data,
)
print(post)

days = [3, 6, 9, 12, 15, 20]
print(post.predict({"day": days}).with_columns(day=np.array(days)).select("day", "mean", "low", "high", "^.*variance$"))

if len(sys.argv) > 1:
    post.plot("bands", span=(0, 20)).savefig(sys.argv[1])
