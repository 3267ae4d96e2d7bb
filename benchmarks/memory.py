"""Peak memory and time of large fits, each in a process of its own.

    python benchmarks/memory.py

Memory is the growth of the peak resident size during the fit, over the size of the columns (target: at most 2).
"""

import resource
import subprocess
import sys
import time

import numpy as np

import thetahat as th

MODELS = {
    "weibull": "y ~ weibull(k, s)",
    "gev": "y ~ gev(m, s, k)",
    "regression": "y ~ gamma(shape=k, mean=exp(a + b*x))",
    "levels": "y ~ normal(m[g] + b*x, s)",
}


def columns(name, size):
    rng = np.random.default_rng(0)
    data = {"y": rng.gamma(3, size=size)}
    if name in ("regression", "levels"):
        data["x"] = rng.normal(size=size)
    return data | ({"g": rng.integers(5000 if size >= 100_000 else 5, size=size)} if name == "levels" else {})


def measure(name, size):
    th.fit(MODELS[name], columns(name, 90_000))  # the imports and the compiler
    data = columns(name, size)
    with open("/proc/self/clear_refs", "w") as peak:  # Linux: restart the peak from the present size
        peak.write("5")
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    fit = th.fit(MODELS[name], data)
    seconds, grown = time.perf_counter() - began, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    assert fit.ok
    share = grown / sum(values.nbytes for values in data.values())
    print(
        f"| `{MODELS[name]}` | {size:.0e} | {len(fit.names):,} | {seconds:.2f} s | {grown / 1e6:.0f} MB | {share:.2f} |"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        print("| Model | Rows | Parameters | Time | Memory | Over the columns |\n" + "|---" * 6 + "|", flush=True)
        for name in MODELS:
            for size in [100_000] if name == "levels" else [10**6, 10**7]:
                subprocess.run([sys.executable, __file__, name, str(size)], check=True)
