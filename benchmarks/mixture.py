"""GaussianMixture against scikit-learn's on 100,000 rows, 5 columns and 5 overlapping components.

    python benchmarks/mixture.py

Exits with 1 unless thetahat is twice as fast over all the tables, and at no lower likelihood on each.
"""

import sys
import time

import numpy as np
from sklearn import mixture

from thetahat.learn import GaussianMixture

ROWS, COLUMNS, COMPONENTS, TABLES = 100_000, 5, 5, 4
TARGET = 2.0


def table(seed):
    """Components of unit spread and random shape, with means about three standard deviations apart."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(COMPONENTS, ROWS, p=rng.dirichlet(np.full(COMPONENTS, 8.0)))
    means = rng.normal(size=(COMPONENTS, COLUMNS))
    roots = np.eye(COLUMNS) + 0.25 * rng.normal(size=(COMPONENTS, COLUMNS, COLUMNS))
    return means[labels] + np.einsum("ij,ijk->ik", rng.normal(size=(ROWS, COLUMNS)), roots[labels])


def timed(estimator, rows):
    """CPU seconds to fit, and the log-likelihood reached."""
    began = time.process_time()
    estimator.fit(rows)
    return time.process_time() - began, estimator.score(rows) * len(rows)


def main():
    print("table  thetahat s  scikit-learn s  ratio  log-likelihood gained")
    results = []
    for seed in range(TABLES):
        rows = table(seed)
        ours, our_loglik = timed(GaussianMixture(COMPONENTS), rows)
        theirs, their_loglik = timed(mixture.GaussianMixture(COMPONENTS, tol=1e-6, max_iter=5000, random_state=0), rows)
        results.append((ours, theirs, our_loglik - their_loglik))
        print(f"{seed:5}  {ours:10.2f}  {theirs:14.2f}  {theirs / ours:5.1f}  {our_loglik - their_loglik:21.3f}")
    ours, theirs, gains = np.array(results).T
    print(f"In all, {theirs.sum() / ours.sum():.1f} times as fast (target {TARGET:g}).")
    return 0 if theirs.sum() >= TARGET * ours.sum() and gains.min() >= 0 else 1


if __name__ == "__main__":
    sys.exit(main())
