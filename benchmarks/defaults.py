"""Every operation on every kind of model of the conformance suite, with default settings, against that model's fit.

python benchmarks/defaults.py [--kind TEXT ...] [--operation TEXT ...] [--cap 1] [--log FILE]

A cell passes if the CPU time that it spends outside any progress bar is within 100 times its fit. Otherwise the exit
status is 1. A cell that is past the cap with a bar on show is stopped, and its figures are lower limits. Some larger
jobs are kinds of their own, whose names start with "job". It needs a Unix, for the timer, and the test packages.
"""

import argparse
import contextlib
import functools
import io
import json
import math
import os
import signal
import sys
import tempfile
import time
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from scipy import special

import thetahat as th
from thetahat.work import reported_loops

sys.path.append(str(Path(__file__).parents[1] / "tests" / "conformance"))
from conftest import KINDS

LIMIT = 100
#: CPU seconds between two looks at the progress display.
SAMPLING = 0.005
#: A job is stopped only after this many CPU seconds.
JOB_CAP = 60


def inverted(kind, fit, **options):
    row = {name: values[0] for name, values in kind.new.items() if name not in ("x", "z")}
    bands = fit.predict(pd.DataFrame(kind.new), response=kind.response)
    return fit.invert("x", row | ({"y": bands["mean"][0]} if "mean" in bands else {}), **options)


def plotted(kind, fit):
    from matplotlib import pyplot

    pyplot.close(fit.plot())


def reported(kind, fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.report(Path(folder) / "fit.html")


def interval(method):
    return lambda kind, fit: fit.interval(kind.target, method=method)


def errors(method):
    return lambda kind, fit: fit.standard_errors(method)


def data_of(kind):
    return kind.container(kind.table)


#: The names are those under which a kind declares its refusals.
OPERATIONS = {
    "print": lambda kind, fit: repr(fit),
    "to_dict": lambda kind, fit: (fit.to_dict(), fit.table()),
    **{
        f"{name} interval": interval(name)
        for name in ("auto", "wald", "profile", "calibrated", "sandwich", "bootstrap")
    },
    **{f"{name} errors": errors(name) for name in ("observed", "expected", "sandwich", "bootstrap", "least_squares")},
    "test": lambda kind, fit: fit.test(kind.null),
    "nested test": lambda kind, fit: fit.test(kind.null_fit),
    "goodness": lambda kind, fit: fit.goodness(),
    "predict": lambda kind, fit: fit.predict(pd.DataFrame(kind.new), response=kind.response),
    "log_predictive": lambda kind, fit: fit.log_predictive(pd.DataFrame(kind.new)),
    "simulate": lambda kind, fit: fit.simulate(kind.table if kind.has_mean else None),
    "invert": inverted,
    "invert an observation": functools.partial(inverted, observed=True),
    "scores": lambda kind, fit: fit.scores(),
    "posterior": lambda kind, fit: th.posterior(f"{kind.model}\n{kind.priors}", data_of(kind), **kind.options),
    "compare": lambda kind, fit: th.compare({"full": kind.model, "null": kind.nested}, data_of(kind), **kind.options),
    "information": lambda kind, fit: th.information(fit),
    "audit": lambda kind, fit: th.audit(fit),
    "plot": plotted,
    "report": reported,
}


def applies(kind, operation):
    if operation.startswith("invert"):
        return "x" in kind.new and "invert" not in kind.refuses
    return operation not in kind.refuses


def herds(rng):
    """Of the shape of the cbpp data: 15 herds in up to four periods."""
    herd, period = np.divmod(np.arange(56), 4)
    herd[-2:] += 1
    size = rng.integers(5, 25, 56)
    chance = special.expit(np.array([-1.4, -2.4, -2.5, -3.0])[period] + rng.normal(0, 0.65, 15)[herd])
    table = {"herd": herd, "period": period + 1, "size": size, "cases": rng.binomial(size, chance)}
    model = "cases ~ binomial(size, expit(linear(factor(period) + (1 | herd))))"
    return model, table, lambda fit: fit.test("b[period=2] = b[period=3] = b[period=4] = 0")


def plates(rng):
    x, plate = np.tile(np.linspace(-2, 2, 6), 12), np.arange(72) // 6
    table = {"x": x, "plate": plate, "y": rng.poisson(np.exp(1.2 + x + rng.normal(0, 0.7, 12)[plate]))}
    model = "y ~ poisson(exp(a + b*x + u[plate])); u[plate] ~ normal(0, tau)"
    return model, table, lambda fit: fit.invert("x", {"y": 5, "plate": 99}, observed=True)


def items(rng, persons, count):
    slopes, places = rng.uniform(0.7, 2, count), rng.normal(size=count)
    person, item = np.divmod(np.arange(persons * count), count)
    y = rng.binomial(1, special.expit(slopes[item] * (rng.normal(size=persons)[person] - places[item])))
    model = "y ~ bernoulli(expit(a[item]*(u[person] - b[item]))); latent u[person] ~ normal(0, 1)"
    return model, {"y": y, "item": item, "person": person}, repr


def censored_lives(rng, end):
    life, limit = rng.weibull(1.5, 100), rng.uniform(0, end, 100)
    table = {"t": np.minimum(life, limit), "event": life < limit}
    return "censored(t, event) ~ generalized_gamma(mu, sigma, q)", table, repr


def varying_effect(rng):
    x = rng.uniform(size=200)
    life, limit = 2 * rng.weibull(1.3 + 0.4 * x), rng.uniform(0, 6, 200)
    table = {"x": x, "t": np.minimum(life, limit), "event": life < limit}
    return "censored(t, event) ~ hazard(exp(a + k*log(t) + (b + c*t)*x))", table, repr


def wave(rng, height):
    x = np.linspace(0, 1, 100)
    table = {"x": x, "y": rng.normal(x + height * np.sin(6 * x), 0.3)}
    line = th.fit("y ~ normal(linear(x), s)", table)
    return "y ~ normal(linear(smooth(x, knots=20)), s)", table, lambda fit: fit.test(line)


#: (name, operation) -> what draws its model, its table and its call, and a seed.
JOBS = {
    ("job: herds", "test"): (herds, 0),
    ("job: plates", "invert an observation"): (plates, 0),
    ("job: 1,000 persons, 5 items", "print"): (functools.partial(items, persons=1000, count=5), 0),
    ("job: 300 persons, 20 items", "print"): (functools.partial(items, persons=300, count=20), 0),
    ("job: generalised gamma", "print"): (functools.partial(censored_lives, end=3), 2),
    ("job: generalised gamma, open ends", "print"): (functools.partial(censored_lives, end=1.5), 2),
    ("job: time-varying effect", "print"): (varying_effect, 0),
    ("job: smooth of a line", "nested test"): (functools.partial(wave, height=0), 0),
    ("job: smooth of a faint wave", "nested test"): (functools.partial(wave, height=0.25), 0),
    ("job: smooth of a clear wave", "nested test"): (functools.partial(wave, height=0.6), 0),
}


@dataclass
class Cell:
    kind: str
    operation: str
    #: CPU seconds: of the fit, of the operation, and of that part of it in which some loop reported its progress.
    fit: float
    seconds: float = 0.0
    shown: float = 0.0
    stopped: bool = False
    error: str = ""

    @property
    def is_long(self):
        return self.seconds > LIMIT * self.fit

    @property
    def fails(self):
        return self.seconds - self.shown > LIMIT * self.fit

    def __str__(self):
        more = ">" if self.stopped else " "
        verdict = "FAILS: no progress" if self.fails else "progress" if self.shown > self.seconds / 2 else "-"
        times = f"{self.fit:7.3f} {more}{self.seconds:7.3f} {more}{self.seconds / self.fit:7.1f}"
        return f"{self.kind:34} {self.operation:22} {times}  {verdict} {self.error}".rstrip()


class Stopped(KeyboardInterrupt):
    """As Ctrl-C, which the package lets through."""


class Terminal(io.StringIO):
    def isatty(self):
        return True


def measure(cell, call, cap):
    """Run the call as on a terminal, and fill in its times."""
    began = last = time.process_time()

    def sample(*_):
        nonlocal last
        now, is_shown = time.process_time(), bool(reported_loops())
        cell.shown += now - last if is_shown else 0
        cell.seconds, last = now - began, now
        if cell.seconds > cap and (is_shown or cell.fails):
            raise Stopped

    signal.signal(signal.SIGPROF, sample)
    with contextlib.redirect_stderr(Terminal()):
        try:
            signal.setitimer(signal.ITIMER_PROF, SAMPLING, SAMPLING)
            call()
        except Stopped:
            cell.stopped = True
        except th.Error as error:
            cell.error = f"refused: {str(error).splitlines()[0][:70]}"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    cell.seconds = time.process_time() - began
    if reported_loops():
        sys.exit("A loop was left open, so later cells would seem to show progress. Resume from the log.")
    return cell


def timed(fit_once, repeats):
    """The fit and its time. Of several, the first also builds the model's derivatives, and the least is taken."""
    seconds = math.inf
    for _ in range(repeats):
        began = time.process_time()
        fit = fit_once()
        seconds = min(seconds, time.process_time() - began)
    return fit, seconds


def cells(is_wanted, cap):
    for kind in KINDS:
        names = [name for name in OPERATIONS if applies(kind, name) and is_wanted(kind.name, name)]
        if names:
            fit, seconds = timed(functools.partial(kind.fit_to, kind.table), 2)
            _ = "nested test" in names and kind.null_fit
        for name in names:  # on a copy, which has none of the results that a fit keeps
            yield measure(Cell(kind.name, name, seconds), functools.partial(OPERATIONS[name], kind, replace(fit)), cap)
    for (name, operation), (draw, seed) in JOBS.items():
        if is_wanted(name, operation):
            model, table, call = draw(np.random.default_rng(seed))
            fit, seconds = timed(functools.partial(th.fit, model, table), 1)
            yield measure(Cell(name, operation, seconds), functools.partial(call, fit), JOB_CAP)


def warm_up():
    """Import what the operations import on first use, and start the compiler."""
    for name in ("print", "test", "predict", "posterior", "report"):
        OPERATIONS[name](KINDS[1], KINDS[1].fit)
    th.audit(KINDS[1].fit, reps=30)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kind", nargs="+", default=[""], help="only the kinds whose names hold one of these")
    parser.add_argument("--operation", nargs="+", default=[""], help="the same for operations")
    parser.add_argument("--cap", type=float, default=1, help="CPU seconds after which a cell that shows progress stops")
    parser.add_argument("--log", type=Path, help="a file of the cells that are done, which are not run again")
    args = parser.parse_args()
    os.environ.setdefault("MPLBACKEND", "Agg")
    warnings.simplefilter("ignore", th.FitWarning)
    dask.config.set(scheduler="sync")

    def is_selected(kind, operation):
        return any(text in kind for text in args.kind) and any(text in operation for text in args.operation)

    lines = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    done = [cell for cell in (Cell(**json.loads(line)) for line in lines) if is_selected(cell.kind, cell.operation)]
    logged = {(cell.kind, cell.operation) for cell in done}
    print(f"{'kind':34} {'operation':22} {'fit, s':>7} {'CPU s':>8} {'fits':>8}", *done, sep="\n")
    warm_up()
    for cell in cells(lambda *key: is_selected(*key) and key not in logged, args.cap):
        print(cell, flush=True)
        done.append(cell)
        if args.log:
            with args.log.open("a") as log:
                print(json.dumps(asdict(cell)), file=log)
    long, failing = sum(cell.is_long for cell in done), sum(cell.fails for cell in done)
    stopped = sum(cell.stopped and not cell.is_long for cell in done)
    print(f"{len(done)} cells: {long} take over {LIMIT} times their fit, and {failing} of those show no progress.")
    print(f"Another {stopped} were stopped short of that while they showed progress.")
    return int(failing > 0)


if __name__ == "__main__":
    sys.exit(main())
