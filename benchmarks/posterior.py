"""The time that a fresh process takes to reach a bulk ESS of 1,000, against NumPyro's, on two models.

    python benchmarks/posterior.py [--peer PYTHON] [--kidiq FILE] [--repeats N]

--peer is an interpreter that has NumPyro, by default this one. --kidiq is a CSV with the columns kid_score and mom_iq;
without it the data are synthetic, of the same size and spread. The time runs from start to exit, imports and
compilation included. Each tool runs with the fewest draws of a doubling series that give every parameter that ESS, as
arviz-stats computes it. NumPyro gets the non-centred eight schools, a dense metric for kidiq, one chain, 500 steps of
warm-up and no progress bar. Exits with 1 unless thetahat takes at most a third of NumPyro's time
on both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

ESS, TARGET = 1_000, 3.0
#: Rubin (1981), "Estimation in parallel randomized experiments", as in Gelman et al., Bayesian Data Analysis.
SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18], "school": list(range(8))}

START = """
import json, sys
import numpy as np
name, draws, data = sys.argv[1], int(sys.argv[2]), json.load(open(sys.argv[3]))
"""
OURS = """
import thetahat as th
text = {
    "eight schools": "y ~ normal(mu + u[school], se); u[school] ~ normal(0, tau); "
    "mu ~ normal(0, 5); tau ~ half_cauchy(5)",
    "kidiq": "kid_score ~ normal(b1 + b2*mom_iq, sigma); sigma ~ half_cauchy(2.5)",
}[name]
post = th.posterior(text, data, prior="flat", draws=draws)
assert post.ok
np.save(sys.argv[4], list(post.draws.values()))
"""
THEIRS = """
import jax, numpyro
from numpyro import distributions as d, sample
from numpyro.infer import MCMC, NUTS
data = {key: np.array(values, dtype=float) for key, values in data.items()}

def schools():
    mu, tau = sample("mu", d.Normal(0, 5)), sample("tau", d.HalfCauchy(5))
    sample("y", d.Normal(mu + tau * sample("z", d.Normal().expand([8])), data["se"]), obs=data["y"])

def kidiq():
    b, sigma = sample("b", d.ImproperUniform(d.constraints.real, (), (2,))), sample("sigma", d.HalfCauchy(2.5))
    sample("y", d.Normal(b[0] + b[1] * data["mom_iq"], sigma), obs=data["kid_score"])

kernel = NUTS(kidiq, dense_mass=True) if name == "kidiq" else NUTS(schools)
run = MCMC(kernel, num_warmup=500, num_samples=draws, progress_bar=False)
run.run(jax.random.PRNGKey(0))
np.save(sys.argv[4], np.column_stack(list(run.get_samples().values())).T[:, None])
"""


def kidiq(path):
    """434 children's scores and their mothers' IQ."""
    if path:
        table = np.genfromtxt(path, delimiter=",", names=True)
        return {name: table[name].tolist() for name in ("kid_score", "mom_iq")}
    rng = np.random.default_rng(0)
    iq = rng.normal(100, 15, 434)
    return {"kid_score": np.round(rng.normal(26 + 0.6 * iq, 18)).tolist(), "mom_iq": iq.tolist()}


def once(python, script, name, draws, folder):
    """Seconds on the clock and on the processor, and the least bulk ESS."""
    began, used = time.perf_counter(), sum(os.times()[2:4])
    files = [str(folder / "data.json"), str(folder / "draws.npy")]
    subprocess.run([python, "-c", START + script, name, str(draws), *files], check=True)
    seconds = time.perf_counter() - began, sum(os.times()[2:4]) - used
    return *seconds, min(float(array_stats.ess(chains)) for chains in np.load(files[1]))


def fastest(python, script, name, folder, repeats):
    """The best of some runs with enough draws, and their number."""
    draws = 2_000
    while (first := once(python, script, name, draws, folder))[2] < ESS:
        draws *= 2
    return *np.min([first, *(once(python, script, name, draws, folder) for _ in range(repeats - 1))], axis=0), draws


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--kidiq")
    parser.add_argument("--repeats", type=int, default=3)
    options, ratios = parser.parse_args(), []
    print("model          tool      seconds  CPU seconds  bulk ESS  draws")
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in (("eight schools", SCHOOLS), ("kidiq", kidiq(options.kidiq))):
            (Path(scratch) / "data.json").write_text(json.dumps(data))
            tools = {"thetahat": (sys.executable, OURS), "NumPyro": (options.peer, THEIRS)}
            found = {tool: fastest(*how, name, Path(scratch), options.repeats) for tool, how in tools.items()}
            for tool, (clock, processor, ess, draws) in found.items():
                print(f"{name:15}{tool:10}{clock:7.2f}{processor:13.2f}{ess:10.0f}{draws:7}", flush=True)
            ratios.append(found["NumPyro"][0] / found["thetahat"][0])
            print(f"{'':15}ratio     {ratios[-1]:7.1f}{found['NumPyro'][1] / found['thetahat'][1]:13.1f}")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
