"""NUTS against NumPyro's in a fresh process, and against nutpie's on a hierarchical model.

    python benchmarks/posterior.py [numpyro] [nutpie] [--peer PYTHON] [--kidiq FILE] [--repeats N] [--cores N]

numpyro: the time that a fresh process takes to reach a bulk ESS of 1,000, on two models. --peer is an interpreter that
has NumPyro, by default this one. --kidiq is a CSV with the columns kid_score and mom_iq; without it the data are
synthetic, of the same size and spread. The time runs from start to exit, imports and compilation included. Each tool
runs with the fewest draws of a doubling series that give every parameter that ESS, as arviz-stats computes it. NumPyro
gets the non-centred eight schools, a dense metric for kidiq, one chain, 500 steps of warm-up and no progress bar.

nutpie: the least bulk ESS per second, for 85 varying intercepts on 919 simulated rows. Both run 4 chains of 1,000 draws
in this process, after a first run that compiles. Our time includes the search for modes, the warm-up, the diagnostics
and the evidence. nutpie gets the centred model, on which it does best. On one core, the default, time is CPU time.

Exits with 1 unless thetahat takes at most a third of NumPyro's time on both, and has 1.5 times nutpie's ESS per second.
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

ESS, TARGET, NUTPIE_TARGET = 1_000, 3.0, 1.5
CHAINS, LENGTH, COUNTIES, HOUSES = 4, 1_000, 85, 919
RADON = """
y ~ normal(a[county] + b*floor, sigma); a[county] ~ normal(mu, tau)
mu ~ normal(0, 10); b ~ normal(0, 10); tau ~ half_normal(1); sigma ~ half_normal(1)
"""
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


def least_ess(draws):
    """Over quantities, each of shape (chains, length)."""
    return min(float(array_stats.ess(chains)) for chains in draws)


def once(python, script, name, draws, folder):
    """Seconds on the clock and on the processor, and the least bulk ESS."""
    began, used = time.perf_counter(), sum(os.times()[2:4])
    files = [str(folder / "data.json"), str(folder / "draws.npy")]
    subprocess.run([python, "-c", START + script, name, str(draws), *files], check=True)
    seconds = time.perf_counter() - began, sum(os.times()[2:4]) - used
    return *seconds, least_ess(np.load(files[1]))


def fastest(python, script, name, folder, repeats):
    """The best of some runs with enough draws, and their number."""
    draws = 2_000
    while (first := once(python, script, name, draws, folder))[2] < ESS:
        draws *= 2
    return *np.min([first, *(once(python, script, name, draws, folder) for _ in range(repeats - 1))], axis=0), draws


def radon():
    """Houses in counties of very unequal size, like those of Gelman and Hill's radon survey."""
    rng = np.random.default_rng(0)
    sizes = 1 + rng.multinomial(HOUSES - COUNTIES, rng.dirichlet(np.full(COUNTIES, 0.7)))
    county = np.repeat(np.arange(COUNTIES), sizes)
    floor = (rng.random(HOUSES) < 0.17) * 1.0
    y = rng.normal(1.46, 0.33, COUNTIES)[county] - 0.69 * floor + rng.normal(0, 0.76, HOUSES)
    return {"county": county, "floor": floor, "y": y}


def our_sampler(data, cores):
    """A function from a seed to each quantity's draws."""
    import thetahat as th
    from thetahat.engine.threads import threads

    def sample(seed):
        with threads(cores):
            post = th.posterior(RADON, data, draws=CHAINS * LENGTH, seed=seed)
        assert post.ok
        assert post.draws["tau"].shape == (CHAINS, LENGTH)
        return post.draws

    return sample


def nutpie_sampler(data, cores):
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        mu, b = pm.Normal("mu", 0, 10), pm.Normal("b", 0, 10)
        tau, sigma = pm.HalfNormal("tau", 1), pm.HalfNormal("sigma", 1)
        a = pm.Normal("a", mu, tau, shape=COUNTIES)
        pm.Normal("y", a[data["county"]] + b * data["floor"], sigma, observed=data["y"])
    compiled = nutpie.compile_pymc_model(model)

    def sample(seed):
        options = {"chains": CHAINS, "cores": cores, "seed": seed, "progress_bar": False, "save_warmup": False}
        found = nutpie.sample(compiled, draws=LENGTH, **options).posterior
        intercepts = {f"a[{county}]": each for county, each in enumerate(np.moveaxis(found["a"].values, 2, 0))}
        return {name: found[name].values for name in ("mu", "b", "tau", "sigma")} | intercepts

    return sample


def beats_nutpie(options):
    clock = time.process_time if options.cores == 1 else time.perf_counter
    data = radon()
    tools = {"thetahat": our_sampler(data, options.cores), "nutpie": nutpie_sampler(data, options.cores)}
    runs, last = {tool: [] for tool in tools}, {}
    for seed in range(1 + options.repeats):  # the two take turns, so that a busy moment slows both
        for tool, sample in tools.items():
            began = clock()
            last[tool] = sample(seed)
            runs[tool].append((clock() - began, least_ess(last[tool].values())))
    for name, theirs in last["nutpie"].items():
        if not abs(last["thetahat"][name].mean() - theirs.mean()) < 0.15 * theirs.std():
            raise SystemExit(f"The two posteriors differ in the mean of {name}.")
    print("tool      seconds  first run  least ESS  per second")
    rates = {}
    for tool, (first, *later) in runs.items():
        seconds, ess = np.mean(later, axis=0)
        rates[tool] = ess / seconds
        print(f"{tool:10}{seconds:7.2f}{first[0]:11.2f}{ess:11.0f}{rates[tool]:12.0f}")
    print(f"ratio{rates['thetahat'] / rates['nutpie']:46.2f} (target: {NUTPIE_TARGET})")
    return rates["thetahat"] >= NUTPIE_TARGET * rates["nutpie"]


def beats_numpyro(options):
    ratios = []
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
    return min(ratios) >= TARGET


def main():
    races = {"numpyro": beats_numpyro, "nutpie": beats_nutpie}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="*", help=", ".join(races))
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--kidiq")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    won = [races[name](options) for name in options.races or races]
    return int(not all(won))


if __name__ == "__main__":
    sys.exit(main())
