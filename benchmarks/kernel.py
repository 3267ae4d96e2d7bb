"""A kernel's rows per second against a plain NumPy sum over the same columns, and its gain from a second thread.

    python benchmarks/kernel.py [ROWS]

Each kernel gives a log-likelihood with its gradient and Hessian. Times are the best of several, by the wall clock.
"""

import sys
import timeit
from functools import partial

import numpy as np

from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import column, column_names, parameter, unknowns
from thetahat.engine.ops import exp, log, log1p, log_expit, logaddexp
from thetahat.engine.program import Program
from thetahat.engine.rows import Rows
from thetahat.engine.threads import threads


def models():
    a, b, c, d, e = map(parameter, "abcde")
    x, y = column("x"), column("y")
    reduced = log1p(c * (x - a) / b) / c
    predictor = a + sum(parameter(f"b{k}") * column(f"x{k}") for k in range(10))
    return {
        "Weibull": log(a / b) + (a - 1) * (log(x) - log(b)) - exp(a * (log(x) - log(b))),
        "GEV": -log(b) - (1 + c) * reduced - exp(-reduced),
        "Peak on an exponential": logaddexp(log(d / b) - ((x - a) / b) ** 2 / 2, log((1 - d) * c) - c * x),
        "Four-parameter curve": -log(e) - ((y - a - (b - a) / (1 + (c / x) ** d)) / e) ** 2 / 2,
        "Logistic, 10 columns": y * log_expit(predictor) + (1 - y) * log_expit(-predictor),
    }


def best(call, repeat=7, number=1):
    return min(timeit.repeat(call, repeat=repeat, number=number)) / number


def measure(loglik, size, rng):
    variables = unknowns([loglik])
    slopes, curvatures = hessian(loglik, variables)
    outputs, layout = [loglik, *slopes, *curvatures.values()], {v.name: i for i, v in enumerate(variables)}
    rows = Rows(size, {name: rng.uniform(0.1, 1, size) for name in column_names([loglik])})
    theta, few = rng.uniform(0.4, 0.6, (4, len(variables))), rows.take(np.arange(8))
    kernel, interpreter = Program(outputs, layout, "kernel"), Program(outputs, layout, "interpreter")

    build = best(partial(kernel.runs_on, 1, rows), repeat=1)
    np.testing.assert_allclose(kernel.sums(theta[:1], rows), interpreter.sums(theta[:1], rows), rtol=1e-9)
    plain = best(lambda: [values.sum() for values in rows.columns.values()])
    interpreted = best(partial(interpreter.sums, theta[:1], rows), repeat=2)
    with threads(1):
        one = best(partial(kernel.sums, theta[:1], rows))
    with threads(2):
        two = best(partial(kernel.sums, theta[:1], rows))
    small = best(partial(kernel.sums, theta, few), number=1000)
    return (
        f"{len(outputs)} | {build * 1e3:.0f} | {size / one / 1e6:.0f} | {size / plain / 1e6:.0f} | {one / plain:.1f} | "
        f"{interpreted / one:.0f} | {one / two:.2f} | {small * 1e6:.1f}"
    )


def main(size=1_000_000):
    rng = np.random.default_rng(0)
    Program([parameter("a")], {"a": 0}, "kernel").runs_on(1, Rows(1))  # loads LLVM
    print(
        "| Model | Outputs | Build, ms | Kernel, M rows/s | NumPy sum, M rows/s | Time over NumPy sum "
        "| Gain over interpreter | Gain from a second thread | 4 × 8 rows, µs |"
    )
    print("|---" * 9 + "|")
    for name, loglik in models().items():
        print(f"| {name} | {measure(loglik, size, rng)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
