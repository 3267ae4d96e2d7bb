"""Random differential equations with a known truth: kinetics, epidemics and oscillators, solved by scipy alone.

Each problem has its own units of time and amount, its own times and noise, and often states that are not observed.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from problems import Case
from scipy import integrate, optimize, special

#: scipy's starts, and the decades on either side of the truth from which each parameter of one is drawn.
STARTS, DECADES = 20, 1.5


@dataclass
class System:
    """Equations in natural units. A parameter has a range, and its powers of the units of time and of amount."""

    kind: str
    name: str
    #: State -> its right side, and its initial value: a parameter, or a number of units.
    equations: dict[str, tuple[str, str | float]]
    rates: Callable
    parameters: dict[str, tuple[float, float, int, int]]
    span: tuple[float, float]
    #: The sets of states that may be observed.
    observed: list[str]
    positive: bool = True


def rate(low, high):
    return low, high, -1, 0


def amount(low, high):
    return low, high, 0, 1


def pairwise(low, high):
    return low, high, -1, -1


def flux(low, high):
    return low, high, -1, 1


SYSTEMS = [
    System(
        "kinetics",
        "consecutive",
        {"A": ("-a*A", "A0"), "B": ("a*A - b*B", 0), "C": ("b*B", 0)},
        lambda A, B, C, a, b, A0: [-a * A, a * A - b * B, b * B],
        {"a": rate(0.3, 5), "b": rate(0.1, 3), "A0": amount(0.5, 2)},
        (4, 12),
        ["B", "AB", "BC", "ABC"],
    ),
    System(
        "kinetics",
        "reversible binding",
        {"A": ("b*C - a*A*B", 1), "B": ("b*C - a*A*B", "B0"), "C": ("a*A*B - b*C", 0)},
        lambda A, B, C, a, b, B0: [b * C - a * A * B] * 2 + [a * A * B - b * C],
        {"a": pairwise(0.5, 4), "b": rate(0.1, 1), "B0": amount(0.5, 2)},
        (2, 6),
        ["BC", "AB", "ABC"],
    ),
    System(
        "kinetics",
        "Michaelis-Menten",
        {"S": ("-v*S/(K + S)", "S0"), "P": ("v*S/(K + S) - k*P", 0)},
        lambda S, P, v, K, k, S0: [-v * S / (K + S), v * S / (K + S) - k * P],
        {"v": flux(0.3, 1.5), "K": amount(0.1, 1), "k": rate(0.05, 0.5), "S0": amount(1, 3)},
        (6, 14),
        ["SP", "P"],
    ),
    System(
        "kinetics",
        "two compartments",
        {"G": ("-a*G", 1), "C": ("a*G - (e + p)*C + q*T", 0), "T": ("p*C - q*T", 0)},
        lambda G, C, T, a, e, p, q: [-a * G, a * G - (e + p) * C + q * T, p * C - q * T],
        {"a": rate(1, 6), "e": rate(0.1, 0.6), "p": rate(0.3, 2), "q": rate(0.1, 1)},
        (8, 20),
        ["C", "CT"],
    ),
    System(
        "kinetics",
        "fast intermediate",
        {"A": ("c*B*C - a*A", 1), "B": ("a*A - c*B*C - b*B^2", 0), "C": ("b*B^2", 0)},
        lambda A, B, C, a, b, c: [c * B * C - a * A, a * A - c * B * C - b * B**2, b * B**2],
        {"a": rate(0.3, 2), "b": pairwise(1e3, 1e6), "c": pairwise(30, 1000)},
        (5, 30),
        ["ABC", "BC"],
    ),
    System(
        "kinetics",
        "Monod growth",
        {"X": ("m*X*S/(K + S) - d*X", "X0"), "S": ("-y*m*X*S/(K + S)", 1)},
        lambda X, S, m, K, d, y, X0: [m * X * S / (K + S) - d * X, -y * m * X * S / (K + S)],
        {
            "m": rate(0.8, 2),
            "K": amount(0.1, 0.6),
            "d": rate(0.02, 0.2),
            "y": (0.5, 3, 0, 0),
            "X0": amount(0.003, 0.05),
        },
        (8, 16),
        ["XS"],
    ),
    System(
        "epidemics",
        "SIR",
        {"S": ("-b*S*Y", 1), "Y": ("b*S*Y - g*Y", "Y0"), "R": ("g*Y", 0)},
        lambda S, Y, R, b, g, Y0: [-b * S * Y, b * S * Y - g * Y, g * Y],
        {"b": pairwise(1, 3), "g": rate(0.15, 0.6), "Y0": amount(1e-4, 1e-2)},
        (12, 30),
        ["Y", "YR", "R"],
    ),
    System(
        "epidemics",
        "SEIR",
        {"S": ("-b*S*Y", 1), "E": ("b*S*Y - a*E", 0), "Y": ("a*E - g*Y", "Y0"), "R": ("g*Y", 0)},
        lambda S, E, Y, R, b, a, g, Y0: [-b * S * Y, b * S * Y - a * E, a * E - g * Y, g * Y],
        {"b": pairwise(1.2, 4), "a": rate(0.3, 1.5), "g": rate(0.2, 0.6), "Y0": amount(3e-4, 1e-2)},
        (25, 50),
        ["Y", "YR", "EY"],
    ),
    System(
        "epidemics",
        "SIRS",
        {"S": ("w*R - b*S*Y", 1), "Y": ("b*S*Y - g*Y", "Y0"), "R": ("g*Y - w*R", 0)},
        lambda S, Y, R, b, g, w, Y0: [w * R - b * S * Y, b * S * Y - g * Y, g * Y - w * R],
        {"b": pairwise(1.2, 3), "g": rate(0.3, 0.7), "w": rate(0.02, 0.15), "Y0": amount(1e-3, 1e-2)},
        (30, 70),
        ["Y", "YR"],
    ),
    System(
        "epidemics",
        "SIR with deaths",
        {"S": ("-b*S*Y", "S0"), "Y": ("b*S*Y - (g + m)*Y", "Y0"), "D": ("m*Y", 0)},
        lambda S, Y, D, b, g, m, S0, Y0: [-b * S * Y, b * S * Y - (g + m) * Y, m * Y],
        {
            "b": pairwise(1.2, 3),
            "g": rate(0.2, 0.5),
            "m": rate(0.02, 0.2),
            "S0": amount(0.8, 1.5),
            "Y0": amount(1e-3, 1e-2),
        },
        (15, 30),
        ["YD"],
    ),
    System(
        "oscillators",
        "Lotka-Volterra",
        {"H": ("(a - b*L)*H", "H0"), "L": ("(d*H - c)*L", "L0")},
        lambda H, L, a, b, c, d, H0, L0: [(a - b * L) * H, (d * H - c) * L],
        {
            "a": rate(0.6, 1.5),
            "b": pairwise(0.6, 1.5),
            "c": rate(0.6, 1.5),
            "d": pairwise(0.6, 1.5),
            "H0": amount(1.5, 3),
            "L0": amount(0.3, 1),
        },
        (12, 35),
        ["HL"],
    ),
    System(
        "oscillators",
        "prey alone",
        {"H": ("(a - b*L)*H", "H0"), "L": ("(d*H - c)*L", 0.4)},
        lambda H, L, a, b, c, d, H0: [(a - b * L) * H, (d * H - c) * L],
        {
            "a": rate(0.6, 1.5),
            "b": pairwise(0.6, 1.5),
            "c": rate(0.6, 1.5),
            "d": pairwise(0.6, 1.5),
            "H0": amount(1.5, 3),
        },
        (12, 30),
        ["H"],
    ),
    System(
        "oscillators",
        "damped spring",
        {"X": ("V", "X0"), "V": ("-k*X - c*V", 0)},
        lambda X, V, k, c, X0: [V, -k * X - c * V],
        {"k": (0.5, 3, -2, 0), "c": rate(0.02, 0.3), "X0": amount(0.5, 2)},
        (12, 40),
        ["X"],
        positive=False,
    ),
    System(
        "oscillators",
        "van der Pol",
        {"X": ("V", "X0"), "V": ("(m - n*X^2)*V - k*X", 0)},
        lambda X, V, m, n, k, X0: [V, (m - n * X**2) * V - k * X],
        {"m": rate(0.3, 2.5), "n": (0.3, 2.5, -1, -2), "k": (0.6, 2, -2, 0), "X0": amount(0.3, 2)},
        (14, 35),
        ["X"],
        positive=False,
    ),
    System(
        "oscillators",
        "Brusselator",
        {"X": ("a - (b + d)*X + c*X^2*Y", "X0"), "Y": ("b*X - c*X^2*Y", 1)},
        lambda X, Y, a, b, c, d, X0: [a - (b + d) * X + c * X**2 * Y, b * X - c * X**2 * Y],
        {"a": flux(0.8, 1.2), "b": rate(2.3, 3.5), "c": (0.8, 1.2, -1, -2), "d": rate(0.8, 1.2), "X0": amount(0.5, 2)},
        (14, 30),
        ["XY", "X"],
    ),
    System(
        "oscillators",
        "FitzHugh-Nagumo",
        {"U": ("p*U - q*U^3 + r*W", "U0"), "W": ("a - e*U - b*W", 1)},
        lambda U, W, p, q, r, a, e, b, U0: [p * U - q * U**3 + r * W, a - e * U - b * W],
        {
            "p": rate(2, 4),
            "q": (0.7, 1.3, -1, -2),
            "r": rate(2, 4),
            "a": flux(0.03, 0.1),
            "e": rate(0.25, 0.45),
            "b": rate(0.04, 0.12),
            "U0": amount(0.5, 1.5),
        },
        (15, 30),
        ["UW"],
        positive=False,
    ),
]
KINDS = ("kinetics", "epidemics", "oscillators")


def solve(system, values, unit, times):
    """The states at the times, shape (states, times). It raises ODEintWarning if the solver fails."""
    initial = [values[start] if isinstance(start, str) else start * unit for _, start in system.equations.values()]
    with warnings.catch_warnings(action="error", category=integrate.ODEintWarning):
        found = integrate.odeint(
            lambda y, t: system.rates(*y, **values), initial, [0, *times], rtol=1e-9, atol=1e-13 * unit, mxstep=5000
        )
    return found[1:].T


def random_ode(seed):
    """The problem of a seed."""
    rng = np.random.default_rng(seed)

    def size(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    own = [system for system in SYSTEMS if system.kind == KINDS[seed % len(KINDS)]]
    system = own[rng.integers(len(own))]
    family = rng.choice(["normal", "lognormal"]) if system.positive else "normal"
    if system.kind == "epidemics":
        family = rng.choice([family, "poisson", "poisson"])
    second = size(1e-4, 1e4)
    unit = round(size(500, 1e5)) if family == "poisson" else size(1e-6, 1e6)
    truth = {name: size(low, high) * second**t * unit**u for name, (low, high, t, u) in system.parameters.items()}
    count = round(size(30, 120) if system.kind == "oscillators" else size(12, 80))
    shares = np.arange(1, count + 1) / count if rng.random() < 0.6 else np.sort(rng.uniform(0.005, 1, count))
    times = shares * size(*system.span) * second
    seen = list(rng.choice(system.observed))
    rows = [list(system.equations).index(state) for state in seen]
    exact = solve(system, truth, unit, times)[rows]
    if family == "lognormal" and exact.min() < 1e-6 * exact.max():  # no instrument has such a range
        family = "normal"

    noise = size(0.01, 0.12)
    heights = np.abs(exact).max(axis=1, keepdims=True)
    if family == "poisson":
        data, calls = rng.poisson(exact.clip(0)), [f"poisson({state})" for state in seen]
    elif family == "lognormal":
        data, calls = rng.lognormal(np.log(exact), 2 * noise), [f"lognormal(log({state}), s)" for state in seen]
    else:
        data = rng.normal(exact, noise * heights)
        calls = [f"normal({state}, s*{float(h)!r})" for state, h in zip(seen, heights[:, 0], strict=True)]
    lines = [f"y{state} ~ {call}" for state, call in zip(seen, calls, strict=True)]
    for state, (right, start) in system.equations.items():
        lines += [f"d{state}/dt = {right}", f"{state}(0) = {start if isinstance(start, str) else start * unit}"]
    if rng.random() < 0.8:  # otherwise the text leaves the signs open
        lines += [f"{name} > 0" for name in truth]

    def residuals(logs):
        try:
            fitted = solve(system, dict(zip(truth, np.exp(logs), strict=True)), unit, times)[rows]
        except integrate.ODEintWarning:
            return np.full(data.size, 1e6)
        if family == "poisson":
            found = np.sign(data - fitted) * np.sqrt(2 * special.kl_div(data, fitted.clip(1e-300)))
        else:
            found = np.log(data / fitted) if family == "lognormal" else (data - fitted) / heights
        return np.nan_to_num(found.ravel(), nan=1e6).clip(-1e6, 1e6)

    def peer():
        starts = np.log(list(truth.values())) + np.log(10) * rng.uniform(-DECADES, DECADES, (STARTS, len(truth)))
        with np.errstate(all="ignore"):
            squares = min(2 * optimize.least_squares(residuals, x, max_nfev=60).cost for x in starts)
        if family == "poisson":
            return np.sum(special.xlogy(data, data) - data - special.gammaln(data + 1)) - squares / 2
        scales = data if family == "lognormal" else np.broadcast_to(heights, data.shape)
        return -data.size / 2 * (np.log(2 * np.pi * squares / data.size) + 1) - np.log(scales).sum()

    noises = {} if family == "poisson" else {"s": 2 * noise if family == "lognormal" else noise}
    table = {"t": times} | {f"y{state}": values for state, values in zip(seen, data, strict=True)}
    name = f"{system.name}, {''.join(seen)}, {family}"
    return Case(system.kind, name, "\n".join(lines), table, truth | noises, peer)
