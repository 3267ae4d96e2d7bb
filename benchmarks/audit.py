"""A simulation study of a Weibull fit (n = 50, 10,000 replicates): `th.audit` against the same loop with scipy.

    python benchmarks/audit.py [SCIPY_REPLICATES]

The times are CPU seconds without imports. The first audit in a process also builds the parser and compiles the model,
so it is timed apart from the next. scipy's loop runs all 10,000 replicates unless fewer are asked for, and is then
scaled up. Exits with 1 unless the second audit is 100 times faster and finds the same bias.
"""

import sys
import time

import numpy as np
from scipy import stats

from thetahat import audit

SHAPE, SCALE, ROWS, REPS, WANTED = 1.5, 2.0, 50, 10_000, 100


def main() -> int:
    loops = int(sys.argv[1]) if len(sys.argv) > 1 else REPS
    times = []
    for seed in (0, 1):
        began = time.process_time()
        study = audit("weibull", truth={"shape": SHAPE, "scale": SCALE}, n=ROWS, reps=REPS, seed=seed)
        times.append(time.process_time() - began)
    first, ours = times

    rng, began = np.random.default_rng(0), time.process_time()
    shapes = np.array([stats.weibull_min.fit(SCALE * rng.weibull(SHAPE, ROWS), floc=0)[0] for _ in range(loops)])
    theirs = (time.process_time() - began) * REPS / loops

    row, bias, error = study.rows[0], shapes.mean() - SHAPE, shapes.std() / np.sqrt(loops)
    print(f"thetahat  {ours:7.2f} s   bias of the shape {row['bias']:.4f} ± {row['bias_se']:.4f}")
    print(f"scipy     {theirs:7.2f} s   bias of the shape {bias:.4f} ± {error:.4f}   ({loops:,} replicates run)")
    print(
        f"ratio     {theirs / ours:7.0f}     wanted: {WANTED}   (first call: {first:.2f} s, ratio {theirs / first:.0f})"
    )
    agree = abs(row["bias"] - bias) < 4 * np.hypot(error, row["bias_se"]) and not row["failed"]
    return 0 if agree and theirs >= WANTED * ours else 1


if __name__ == "__main__":
    sys.exit(main())
