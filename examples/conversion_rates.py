"""Conversion rates by group, shrunk towards each other. The data are simulated.

    python examples/conversion_rates.py [picture.png]

A page with few visitors has a noisy rate. Letting the pages' rates share one beta distribution pulls such a page
towards the rest, by as much as the data say that pages are alike.
"""

import sys

import numpy as np

import thetahat as th

rng = np.random.default_rng(3)
pages = list("ABCDEFGHIJKL")
visitors = np.array([12, 15, 20, 30, 45, 60, 100, 150, 300, 600, 1200, 2500])
truth = rng.beta(0.1 * 80, 0.9 * 80, len(pages))
data = {"page": pages, "visitors": visitors, "orders": rng.binomial(visitors, truth)}

post = th.posterior(
    """
    orders ~ binomial(visitors, p[page])
    p[page] ~ beta(usual*alike, (1 - usual)*alike)
    usual ~ beta(1, 1)
    alike ~ lognormal(4, 1)
    """,
    data,
)
print(post)

raw, shrunk = data["orders"] / visitors, np.array([post.mean[f"p[{page}]"] for page in pages])
print("\npage  visitors    raw  shrunk   true")
for row in zip(pages, visitors, raw, shrunk, truth, strict=True):
    print("{:4}{:10}{:7.3f}{:8.3f}{:7.3f}".format(*row))
for name, rates in (("raw", raw), ("shrunk", shrunk)):
    print(f"Root mean squared error, {name}: {np.sqrt(np.mean((rates - truth) ** 2)):.4f}")
print("Probability that L beats K:", post.prob('p["L"] > p["K"]'))

if len(sys.argv) > 1:
    post.plot("levels").savefig(sys.argv[1])
