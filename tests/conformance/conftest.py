"""The kinds of model. An entry in KINDS enrols its kind in every operation and every invariant."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special

import thetahat as th
from thetahat.engine import levels


@dataclass
class Kind:
    """A small model of one kind, with what the operations need to be told about it."""

    name: str
    model: str
    #: Columns drawn at the true values, by NumPy.
    draw: Callable[[np.random.Generator], dict]
    truth: dict[str, float]
    #: The parameter whose intervals and errors are checked.
    target: str
    #: A constraint of one degree of freedom that the truth obeys, and the same null as a model.
    null: str
    nested: str
    #: Priors so weak that the data decide, for the parameters that have none.
    priors: str
    #: New rows, with their responses.
    new: dict[str, list]
    #: Columns that share a unit, and the power of that unit in each parameter that has it.
    units: tuple[list[str], dict[str, int]] | None = None
    #: Arguments of `th.fit`.
    options: dict = field(default_factory=dict)
    #: What `fit.method` says.
    method: str = "ml"
    #: The response to predict, if there are several.
    response: str | None = None
    #: Whether the estimate is asymptotically normal.
    regular: bool = True
    #: If it is not: the exact standard deviation of the target's estimate, given the target's true value.
    sampling_sd: Callable[[float], float] | None = None
    #: Whether the log-likelihood is a sum over the rows and nothing else.
    sum_of_rows: bool = True
    #: Whether the model gives a new row a distribution, and not only a mean.
    knows_new_rows: bool = True
    #: Whether the number of rows is random.
    random_size: bool = False
    #: Whether the response has a finite mean. It has none if some never fail.
    has_mean: bool = True
    #: Whether its few levels are to be eliminated, as hundreds would be.
    many_levels: bool = False
    #: Turns a pandas frame into what `th.fit` is given.
    container: Callable = pd.DataFrame
    #: Operation -> a pattern for the cause that its error must name. Every other operation must work.
    refuses: dict[str, str] = field(default_factory=dict)

    def sample(self, seed):
        return pd.DataFrame(self.draw(np.random.default_rng(seed)))

    @functools.cached_property
    def table(self):
        return self.sample(0)

    @functools.cached_property
    def fit(self):
        return self.fit_to(self.table)

    @functools.cached_property
    def profile(self):
        return self.fit.interval(self.target, method="profile")

    @functools.cached_property
    def null_fit(self):
        return th.fit(self.nested, self.container(self.table), **self.options)

    def fit_to(self, table, **options):
        return th.fit(self.model, self.container(table), **self.options, **options)

    def operation(self, name):
        """A context whose body must raise the declared refusal, or must run to its end if there is none."""
        if name in self.refuses:
            return pytest.raises(th.Error, match=self.refuses[name])
        return contextlib.nullcontext()


class KindWithMatrix(Kind):
    """Its known covariance matrix follows the rows when they are reordered."""

    def fit_to(self, table, **options):
        return th.fit(self.model, table, matrices={"C": correlated_errors(table["x"].to_numpy())}, **options)


def correlated_errors(x):
    return 0.01 * np.exp(-np.abs(x - x[:, None]) / 0.3)


def decay_with_correlated_errors(rng):
    x = np.linspace(0, 3, 30)
    return {"x": x, "y": rng.multivariate_normal(3 * np.exp(-x), correlated_errors(x), method="cholesky")}


def counts_in_space(rng):
    points = np.linspace(0, 4, 10)
    distances = math.sqrt(3) * np.abs(points - points[:, None]) / 0.5
    u = 0.5 * rng.multivariate_normal(np.zeros(10), (1 + distances) * np.exp(-distances), method="cholesky")
    x = rng.normal(size=40)
    return {"at": np.repeat(points, 4), "x": x, "y": rng.poisson(np.exp(2 + 0.5 * x + np.repeat(u, 4)))}


def noisy_series(rng):
    u = np.convolve(rng.normal(size=60), 0.7 ** np.arange(30))[30:60]
    z = rng.normal(size=30)
    return {"t": np.arange(30), "z": z, "y": rng.normal(2 * z + u, 0.5)}


def line(rng, n=30):
    x = np.linspace(-1, 1, n)
    return {"x": x, "y": rng.normal(1 + 2 * x, 0.5)}


def two_series(rng, step):
    """Each has 30 rows. `step` gives the next row's mean from this row's mean and value."""
    means, y = np.zeros(2), np.empty((30, 2))
    for t in range(30):
        y[t] = rng.normal(means, 0.5)
        means = step(means, y[t])
    return {"t": np.repeat(np.arange(30), 2), "g": np.tile(["a", "b"], 30), "y": y.ravel()}


def two_regimes(rng):
    """Two series of 60 rows, whose states change on 30 % of the steps."""
    states = np.cumsum(rng.random((60, 2)) < [[0.5], *[[0.3]] * 59], axis=0) % 2
    return {"t": np.repeat(np.arange(60), 2), "g": np.tile(["a", "b"], 60), "y": rng.normal(3 * states, 0.7).ravel()}


def autoregressive_errors(rng):
    """Two stationary series of 40 rows."""
    errors = rng.normal(0, 0.5, (40, 2))
    errors[0] /= math.sqrt(1 - 0.5**2)
    for t in range(1, 40):
        errors[t] += 0.5 * errors[t - 1]
    z = np.sin(np.arange(80.0))
    return {"t": np.repeat(np.arange(40), 2), "g": np.tile(["a", "b"], 40), "z": z, "y": 1 + z + errors.ravel()}


def decay(rng):
    x = np.linspace(0, 3, 30)
    return {"x": x, "y": rng.normal(3 * np.exp(-x), 0.1)}


def decay_in_python(x, a, k):
    return np.array([a * math.exp(-k * value) for value in x])


def converted(rng):
    x = np.linspace(0.1, 4, 30)
    return {"x": x, "y": rng.normal(3 - 3 * np.exp(-x), 0.05)}


def counts_by_site(rng):
    x = np.linspace(-1, 1, 40)
    level = np.tile([1.0, 2.0], 20)
    return {"x": x, "site": np.tile(["north", "south"], 20), "y": rng.poisson(np.exp(level + 0.5 * x))}


def counts_by_level(rng):
    x, g = np.linspace(-1, 1, 60), np.arange(60) % 5
    return {"x": x, "g": g, "y": rng.poisson(np.exp(1 + g / 4 + 0.5 * x))}


def lifetimes(rng):
    life = 2 * rng.weibull(1.5, 60)
    return {"t": np.minimum(life, 2.5), "event": (life < 2.5).astype(int)}


def proportional_hazards(rng):
    """The baseline 2t/(1 + t²) has the integral log(1 + t²), but no closed form that the engine knows."""
    dose = np.linspace(-1, 1, 80)
    life = np.sqrt(np.expm1(rng.exponential(size=80) / np.exp(0.5 + 0.7 * dose)))
    return {"dose": dose, "t": np.minimum(life, 2), "event": (life < 2).astype(int)}


def some_cured(rng):
    life = np.where(rng.random(100) < 0.3, np.inf, rng.exponential(1, 100))
    return {"t": np.minimum(life, 6), "event": (life < 6).astype(int)}


def two_causes(rng):
    times = np.array([np.full(100, 2.5), 2 * rng.weibull(1.5, 100), rng.exponential(2.5, 100)])
    return {"t": times.min(axis=0), "cause": np.array(["none", "wear", "shock"])[times.argmin(axis=0)]}


def inspections(rng):
    start = np.floor(rng.normal(5, 2, 50))
    return {"lo": start, "hi": start + 1}


def above_a_threshold(rng):
    values = rng.normal(2, 1, 200)
    return {"y": values[values > 0.5][:80], "cut": np.full(80, 0.5)}


def two_components(rng):
    return {"y": rng.normal(np.where(rng.random(60) < 0.4, 0, 6), 1)}


def events(rng):
    return {"y": np.concatenate([rng.normal(0, 1, rng.poisson(70)), rng.uniform(-8, 8, rng.poisson(60))])}


def gumbel_logpdf(y, loc, scale):
    z = (y - loc) / scale
    return -z - np.exp(-z) - np.log(scale)


def line_of_maxima(rng):
    x = np.linspace(-1, 1, 60)
    return {"x": x, "y": rng.gumbel(1 + 2 * x, 0.5)}


def choices(rng):
    x = np.linspace(-2, 2, 90)
    odds = np.column_stack([np.ones(90), np.exp(0.2 + x), np.ones(90)])
    chosen = np.argmax(np.log(odds) + rng.gumbel(size=(90, 3)), axis=1)
    return {"x": x, "y": np.array(["bus", "car", "foot"])[chosen]}


def ratings(rng):
    x = np.linspace(-2, 2, 90)
    return {"x": x, "y": np.array(["low", "fair", "high"])[np.searchsorted([-0.5, 1], rng.logistic(x))]}


def shares(rng):
    return dict(zip("uvw", rng.multinomial(10, [0.25, 0.25, 0.5], 30).T, strict=True))


def two_responses(rng):
    return line(rng) | {"z": rng.normal(1, 0.5, 30)}


def two_lines(rng):
    table = line(rng, 60)
    return table | {"z": rng.normal(1 - table["x"], 0.5)}


def split_in_two(frame):
    """Two experiments, each with one of the responses."""
    frame = pd.DataFrame(frame)
    return [frame[frame["x"] > -0.3].drop(columns="z"), frame[frame["x"] <= -0.3].drop(columns="y")]


def outcomes(rng):
    x = np.linspace(-2, 2, 80)
    return {"x": x, "y": rng.binomial(1, special.expit(x))}


def grouped_line(rng):
    table = line(rng, 48)
    g = np.arange(48) % 12
    return table | {"g": g, "y": table["y"] + rng.normal(0, 1, 12)[g]}


def treated_groups(rng):
    table = grouped_line(rng)
    arm = rng.permutation(np.repeat(["a", "b", "c"], 16))
    return table | {"arm": arm, "y": table["y"] + (arm == "b")}


def bent_line(rng):
    x = np.linspace(-1, 1, 30)
    return {"x": x, "y": rng.normal(1 + 4 * x + np.cos(np.pi * x), 0.2)}


def grouped_trials(rng):
    x = np.linspace(-1, 1, 36)
    g = np.arange(36) % 12
    return {"x": x, "g": g, "y": rng.binomial(10, special.expit(0.2 + 0.5 * x + rng.normal(0, 1, 12)[g]))}


def crossed_trials(rng):
    g, h = np.divmod(np.arange(36), 6)
    x = rng.uniform(-1, 1, 36)
    effects = rng.normal(0, 1, 6)[g] + rng.normal(0, 1, 6)[h]
    return {"x": x, "g": g, "h": h, "y": rng.binomial(10, special.expit(0.2 + 0.5 * x + effects))}


def grouped_slopes(rng):
    table = line(rng, 60)
    g = np.arange(60) % 15
    effects = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 15)[g]
    return table | {"g": g, "y": table["y"] + effects[:, 0] + effects[:, 1] * table["x"]}


def pairs_with_gaps(rng):
    table = line(rng, 40)
    z = 0.6 * (table["y"] - 1 - 2 * table["x"]) + rng.normal(1, 0.4, 40)
    return table | {"z": np.where(np.arange(40) % 7 == 3, np.nan, z)}


def detections(rng):
    x = np.linspace(-1, 1, 150)
    g = np.arange(150) % 75
    return {"x": x, "g": g, "y": rng.poisson((rng.random(75) < 0.6)[g] * np.exp(0.5 + 0.5 * x))}


NOT_A_NORMAL_CURVE = {"least_squares errors": "need one line y ~ normal"}
WITH_PRIORS = NOT_A_NORMAL_CURVE | {"nested test": "with priors cannot be tested against each other"}
WITH_LATENTS = NOT_A_NORMAL_CURVE | {"expected errors": "integrated out", "goodness": "share a latent"}
ONE_BLOCK = WITH_LATENTS | dict.fromkeys(["sandwich interval", "sandwich errors"], "more independent groups")
ON_A_DASK_FRAME = dict.fromkeys(
    [
        "calibrated interval",
        "bootstrap interval",
        "profile after loading",
        "bootstrap errors",
        "goodness",
        "scores",
        "posterior",
        "compare",
        "fit_each",
        "information",
        "audit",
    ],
    "needs all the rows.*Dask",
)
OF_SERIES = {
    "weights": "each step of a series occurs once",
    "expected errors": "no formula unless the rows are independent",
    "least_squares errors": "need one line",
}

KINDS = [
    Kind(
        "one family",
        "y ~ gamma(k, r)",
        lambda rng: {"y": rng.gamma(3, 1 / 2, 50)},
        truth={"k": 3, "r": 2},
        target="r",
        null="k = 3",
        nested="y ~ gamma(3, r)",
        priors="k ~ lognormal(0, 3); r ~ lognormal(0, 3)",
        new={"y": [1.0, 2.0]},
        units=(["y"], {"r": -1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "linear regression",
        "y ~ normal(a + b*x, s)",
        line,
        truth={"a": 1, "b": 2, "s": 0.5},
        target="b",
        null="a = 1",
        nested="y ~ normal(1 + b*x, s)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1}),
    ),
    Kind(
        "nonlinear curve",
        "y ~ normal(a*exp(-k*x), s)",
        decay,
        truth={"a": 3, "k": 1, "s": 0.1},
        target="k",
        null="a = 3",
        nested="y ~ normal(3*exp(-k*x), s)",
        priors="a ~ normal(0, 10); k ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.5, 1.0], "y": [1.8, 1.1]},
        units=(["x"], {"k": -1}),
    ),
    Kind(
        "sum of terms",
        "y ~ normal(sum(b[k]*x^k, k=0:2), s)",
        line,
        truth={"b[0]": 1, "b[1]": 2, "b[2]": 0, "s": 0.5},
        target="b[1]",
        null="b[2] = 0",
        nested="y ~ normal(sum(b[k]*x^k, k=0:1), s)",
        priors="b ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0]},
        units=(["x"], {"b[1]": -1, "b[2]": -2}),
    ),
    Kind(
        "differential equations",
        "dA/dx = -k*A; dB/dx = k*A; A(0) = a; B(0) = 0; y ~ normal(B, s)",
        converted,
        truth={"a": 3, "k": 1, "s": 0.05},
        target="k",
        null="a = 3",
        nested="dA/dx = -k*A; dB/dx = k*A; A(0) = 3; B(0) = 0; y ~ normal(B, s)",
        priors="a ~ normal(0, 10); k ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.5, 1.0], "y": [1.2, 1.9]},
        units=(["x"], {"k": -1}),
    ),
    Kind(
        "glm with levels",
        "y ~ poisson(exp(a[site] + b*x))",
        counts_by_site,
        truth={"a[north]": 1, "a[south]": 2, "b": 0.5},
        target="b",
        null="b = 0.5",
        nested="y ~ poisson(exp(a[site] + 0.5*x))",
        priors="a[site] ~ normal(0, 10); b ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "site": ["south", "north"], "y": [7, 3]},
        units=(["x"], {"b": -1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "many levels",
        "y ~ poisson(exp(a[g] + b*x))",
        counts_by_level,
        truth={f"a[{g}]": 1 + g / 4 for g in range(5)} | {"b": 0.5},
        target="b",
        null="b = 0.5",
        nested="y ~ poisson(exp(a[g] + 0.5*x))",
        priors="a[g] ~ normal(0, 10); b ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "g": [3, 0], "y": [7, 3]},
        units=(["x"], {"b": -1}),
        many_levels=True,
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "right-censored",
        "censored(t, event) ~ weibull(k, s)",
        lifetimes,
        truth={"k": 1.5, "s": 2},
        target="s",
        null="k = 1.5",
        nested="censored(t, event) ~ weibull(1.5, s)",
        priors="k ~ lognormal(0, 3); s ~ lognormal(0, 3)",
        new={"t": [1.0, 2.5], "event": [1, 0]},
        units=(["t"], {"s": 1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "hazard",
        "censored(t, event) ~ hazard(exp(a + b*dose)*2*t/(1 + t^2))",
        proportional_hazards,
        truth={"a": 0.5, "b": 0.7},
        target="b",
        null="a = 0.5",
        nested="censored(t, event) ~ hazard(exp(0.5 + b*dose)*2*t/(1 + t^2))",
        priors="a ~ normal(0, 10); b ~ normal(0, 10)",
        new={"dose": [0.6, 1.0], "t": [1.0, 2.0], "event": [1, 0]},
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "cured",
        "censored(t, event) ~ cured(exponential(r), p)",
        some_cured,
        truth={"r": 1, "p": 0.3},
        target="p",
        null="r = 1",
        nested="censored(t, event) ~ cured(exponential(1), p)",
        priors="r ~ lognormal(0, 3); p ~ beta(1, 1)",
        new={"t": [1.0, 6.0], "event": [1, 0]},
        units=(["t"], {"r": -1}),
        has_mean=False,
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "competing risks",
        'censored(t, cause == "wear") ~ weibull(k, s); censored(t, cause == "shock") ~ exponential(r)',
        two_causes,
        truth={"k": 1.5, "s": 2, "r": 0.4},
        target="s",
        null="k = 1.5",
        nested='censored(t, cause == "wear") ~ weibull(1.5, s); censored(t, cause == "shock") ~ exponential(r)',
        priors="k ~ lognormal(0, 3); s ~ lognormal(0, 3); r ~ lognormal(0, 3)",
        new={"t": [1.0, 2.5], "cause": ["shock", "none"]},
        units=(["t"], {"s": 1, "r": -1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "interval-censored",
        "between(lo, hi) ~ normal(m, s)",
        inspections,
        truth={"m": 5, "s": 2},
        target="m",
        null="s = 2",
        nested="between(lo, hi) ~ normal(m, 2)",
        priors="m ~ normal(0, 30); s ~ half_normal(10)",
        new={"lo": [3.0, 5.0], "hi": [4.0, 6.0]},
        units=(["lo", "hi"], {"m": 1, "s": 1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "truncated",
        "y ~ truncated(normal(m, s), cut, inf)",
        above_a_threshold,
        truth={"m": 2, "s": 1},
        target="m",
        null="s = 1",
        nested="y ~ truncated(normal(m, 1), cut, inf)",
        priors="m ~ normal(0, 10); s ~ half_normal(5)",
        new={"cut": [0.5, 1.0], "y": [1.0, 2.0]},
        units=(["y", "cut"], {"m": 1, "s": 1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "mixture",
        "y ~ mixture(w, normal(m1, s), normal(m2, s)); m1 < m2",
        two_components,
        truth={"w": 0.4, "m1": 0, "m2": 6, "s": 1},
        target="m2",
        null="s = 1",
        nested="y ~ mixture(w, normal(m1, 1), normal(m2, 1)); m1 < m2",
        priors="w ~ beta(1, 1); m1 ~ normal(0, 20); m2 ~ normal(0, 20); s ~ half_normal(5)",
        new={"y": [0.5, 5.0]},
        units=(["y"], {"m1": 1, "m2": 1, "s": 1}),
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "edge of the support",
        "y ~ uniform(0, t)",
        lambda rng: {"y": rng.uniform(0, 2, 30)},
        truth={"t": 2},
        target="t",
        null="t = 2",
        nested="y ~ uniform(0, 2)",
        priors="t ~ lognormal(0, 3)",
        new={"y": [0.5, 1.0]},
        units=(["y"], {"t": 1}),
        regular=False,
        sampling_sd=lambda t: t * math.sqrt(30 / 32) / 31,  # of the largest of 30
        refuses=NOT_A_NORMAL_CURVE | {"information": "support of the data depends on t"},
    ),
    Kind(
        "categorical",
        "y ~ categorical(1, exp(a + b*x), 1)",
        choices,
        truth={"a": 0.2, "b": 1},
        target="b",
        null="a = 0.2",
        nested="y ~ categorical(1, exp(0.2 + b*x), 1)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "y": ["bus", "car"]},
        units=(["x"], {"b": -1}),
        refuses=NOT_A_NORMAL_CURVE | {"invert": "no mean that depends on x"},
    ),
    Kind(
        "ordered categories",
        'y ~ ordered_logit(b*x, levels=("low", "fair", "high"))',
        ratings,
        truth={"b": 1, "cut[low|fair]": -0.5, "cut[fair|high]": 1},
        target="b",
        null="b = 1",
        nested='y ~ ordered_logit(x, levels=("low", "fair", "high"))',
        priors="b ~ normal(0, 10); cut ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "y": ["high", "low"]},
        units=(["x"], {"b": -1}),
        refuses=NOT_A_NORMAL_CURVE | {"invert": "no mean that depends on x"},
    ),
    Kind(
        "multinomial",
        "(u, v, w) ~ multinomial(p)",
        shares,
        truth={"p[u]": 0.25, "p[v]": 0.25, "p[w]": 0.5},
        target="p[u]",
        null='p["u"] = p["v"]',
        nested="(u, v, w) ~ multinomial(q, q, 1 - 2*q); 0 < q < 0.5",
        priors="p ~ dirichlet(1)",
        new={"u": [2, 5], "v": [3, 5], "w": [5, 10]},
        response="u",
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "several tables",
        "y ~ normal(a + b*x, s); z ~ normal(a - x, s)",
        two_lines,
        truth={"a": 1, "b": 2, "s": 0.5},
        target="b",
        null="a = 1",
        nested="y ~ normal(1 + b*x, s); z ~ normal(1 - x, s)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0]},
        response="y",
        sum_of_rows=False,
        container=split_in_two,
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "several responses",
        "y ~ normal(a + b*x, s); z ~ normal(a, s); 1.1 ~ normal(a, 0.2)",
        two_responses,
        truth={"a": 1, "b": 2, "s": 0.5},
        target="b",
        null="b = 2",
        nested="y ~ normal(a + 2*x, s); z ~ normal(a, s); 1.1 ~ normal(a, 0.2)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0], "z": [1.0, 0.5]},
        units=(["x"], {"b": -1}),
        response="y",
        sum_of_rows=False,
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "priors",
        "y ~ normal(a + b*x, s); a ~ normal(1, 1); s ~ half_normal(2)",
        line,
        truth={"a": 1, "b": 2, "s": 0.5},
        target="b",
        null="b = 2",
        nested="y ~ normal(a + 2*x, s); a ~ normal(1, 1); s ~ half_normal(2)",
        priors="b ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0]},
        units=(["x"], {"b": -1}),
        method="map",
        refuses=WITH_PRIORS,
    ),
    Kind(
        "jeffreys prior",
        "y ~ bernoulli(expit(a + b*x))",
        outcomes,
        truth={"a": 0, "b": 1},
        target="b",
        null="a = 0",
        nested="y ~ bernoulli(expit(b*x))",
        priors="",
        new={"x": [0.2, 0.6], "y": [0, 1]},
        units=(["x"], {"b": -1}),
        options={"prior": "jeffreys"},
        method="map",
        refuses=WITH_PRIORS,
    ),
    Kind(
        "untraced function",
        "y ~ normal(decay(x, a, k), s)",
        decay,
        truth={"a": 3, "k": 1, "s": 0.1},
        target="k",
        null="a = 3",
        nested="y ~ normal(decay(x, 3, k), s)",
        priors="a ~ normal(0, 10); k ~ half_normal(10); s ~ half_normal(5)",
        new={"x": [0.5, 1.0], "y": [1.8, 1.1]},
        units=(["y"], {"a": 1, "s": 1}),
        options={"functions": {"decay": decay_in_python}},
    ),
    Kind(
        "exact latents",
        "y ~ normal(a + b*x + u[g], s); u[g] ~ normal(0, tau)",
        grouped_line,
        truth={"a": 1, "b": 2, "s": 0.5, "tau": 1},
        target="b",
        null="b = 2",
        nested="y ~ normal(a + 2*x + u[g], s); u[g] ~ normal(0, tau)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5); tau ~ half_normal(5)",
        new={"x": [0.2, 0.6], "g": [3, 99], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1, "tau": 1}),
        method="ml (exact)",
        sum_of_rows=False,
        refuses=WITH_LATENTS,
    ),
    Kind(
        "formula",
        "y ~ poisson(exp(linear(site*x)))",
        counts_by_site,
        truth={"b[Intercept]": 1, "b[site=south]": 1, "b[x]": 0.5, "b[site=south:x]": 0},
        target="b[x]",
        null="b[site=south:x] = 0",
        nested="y ~ poisson(exp(linear(site + x)))",
        priors="b ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "site": ["north", "south"], "y": [3, 9]},
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "formula with a group term",
        "y ~ normal(linear(x + arm + (1 | g)), s)",
        treated_groups,
        truth={"b[Intercept]": 1, "b[x]": 2, "b[arm=b]": 1, "b[arm=c]": 0, "b.sd[Intercept|g]": 1, "s": 0.5},
        target="b[x]",
        null="b[x] = 2",
        nested="y ~ normal(2*x + linear(arm + (1 | g)), s)",
        priors="b ~ normal(0, 10); b.sd ~ half_normal(5); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "arm": ["a", "c"], "g": [3, 99], "y": [1.5, 2.0]},
        method="ml (exact)",
        sum_of_rows=False,
        refuses=WITH_LATENTS,
    ),
    Kind(
        "restricted likelihood",
        "y ~ normal(a + b*x + u[g], s); u[g] ~ normal(0, tau)",
        grouped_line,
        truth={"a": 1, "b": 2, "s": 0.5, "tau": 1},
        target="s",  # the likelihood ratio is valid for the variance parameters alone
        null="s = 0.5",
        nested="y ~ normal(a + b*x + u[g], 0.5); u[g] ~ normal(0, tau)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5); tau ~ half_normal(5)",
        new={"x": [0.2, 0.6], "g": [3, 99], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1, "tau": 1}),
        options={"method": "reml"},
        method="reml (exact)",
        sum_of_rows=False,
        refuses=WITH_LATENTS | {"scores": "no sum over rows", "posterior": "reml"},
    ),
    Kind(
        "formula with a smooth",
        "y ~ normal(linear(smooth(x, knots=3)), s)",
        bent_line,
        truth={"b[Intercept]": 1, "b[smooth(x).slope]": 4, "b.sd[smooth(x)]": 1, "s": 0.2},
        target="b[smooth(x).slope]",
        null="b[Intercept] = 1",
        nested="y ~ normal(1 + linear(0 + smooth(x, knots=3)), s)",
        priors="b ~ normal(0, 10); b.sd ~ half_normal(5); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [2.5, 3.0]},
        units=(["x"], {"b[smooth(x).slope]": -1}),
        method="ml (exact)",
        sum_of_rows=False,
        refuses=WITH_LATENTS | dict.fromkeys(["sandwich interval", "sandwich errors"], "more independent groups"),
    ),
    Kind(
        "latents by quadrature",
        "y ~ binomial(10, expit(a + b*x + u[g])); u[g] ~ normal(0, tau)",
        grouped_trials,
        truth={"a": 0.2, "b": 0.5, "tau": 1},
        target="b",
        null="b = 0.5",
        nested="y ~ binomial(10, expit(a + 0.5*x + u[g])); u[g] ~ normal(0, tau)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); tau ~ half_normal(2)",
        new={"x": [0.2, 0.6], "g": [3, 99], "y": [7, 9]},
        units=(["x"], {"b": -1}),
        method="ml (quadrature)",
        sum_of_rows=False,
        refuses=WITH_LATENTS,
    ),
    Kind(
        "crossed latents",
        "y ~ binomial(10, expit(a + b*x + u[g] + v[h])); u[g] ~ normal(0, tau); v[h] ~ normal(0, tau)",
        crossed_trials,
        truth={"a": 0.2, "b": 0.5, "tau": 1},
        target="b",
        null="b = 0.5",
        nested="y ~ binomial(10, expit(a + 0.5*x + u[g] + v[h])); u[g] ~ normal(0, tau); v[h] ~ normal(0, tau)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); tau ~ half_normal(2)",
        new={"x": [0.2, 0.6], "g": [3, 99], "h": [1, 2], "y": [7, 9]},
        units=(["x"], {"b": -1}),
        method="ml (laplace)",
        sum_of_rows=False,
        refuses=WITH_LATENTS | dict.fromkeys(["sandwich interval", "sandwich errors"], "more independent groups"),
    ),
    Kind(
        "correlated latents",
        "y ~ normal(a + u[g] + (b + v[g])*x, s); (u[g], v[g]) ~ multi_normal((0, 0), S)",
        grouped_slopes,
        truth={"a": 1, "b": 2, "s": 0.5, "S.sd[u]": 1, "S.sd[v]": 1, "S.cor[u,v]": 0.4},
        target="b",
        null="b = 2",
        nested="y ~ normal(a + u[g] + (2 + v[g])*x, s); (u[g], v[g]) ~ multi_normal((0, 0), S)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5); S.sd ~ half_normal(5)",
        new={"x": [0.2, 0.6], "g": [3, 99], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1, "S.sd[u]": 1, "S.sd[v]": 1}),
        method="ml (exact)",
        sum_of_rows=False,
        refuses=WITH_LATENTS,
    ),
    Kind(
        "correlated columns",
        "(z, y) ~ multi_normal((m, a + b*x), S)",
        pairs_with_gaps,
        truth={"m": 1, "a": 1, "b": 2, "S.sd[z]": 0.5, "S.sd[y]": 0.5, "S.cor[z,y]": 0.6},
        target="b",
        null="a = 1",
        nested="(z, y) ~ multi_normal((m, 1 + b*x), S)",
        priors="m ~ normal(0, 10); a ~ normal(0, 10); b ~ normal(0, 10); S.sd ~ half_normal(5); S.cor ~ lkj(1)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0], "z": [1.0, np.nan]},
        units=(["y"], {"a": 1, "b": 1, "S.sd[y]": 1}),
        response="y",
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "discrete latents",
        "y ~ poisson(z[g]*exp(a + b*x)); z[g] ~ bernoulli(psi)",
        detections,
        truth={"a": 0.5, "b": 0.5, "psi": 0.6},
        target="b",
        null="b = 0.5",
        nested="y ~ poisson(z[g]*exp(a + 0.5*x)); z[g] ~ bernoulli(psi)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); psi ~ beta(1, 1)",
        new={"x": [0.2, 0.6], "g": [3, 99], "y": [1, 0]},
        units=(["x"], {"b": -1}),
        method="ml (exact)",
        sum_of_rows=False,
        refuses=WITH_LATENTS,
    ),
    KindWithMatrix(
        "known covariance",
        "y ~ multi_normal(a*exp(-k*x), C)",
        decay_with_correlated_errors,
        truth={"a": 3, "k": 1},
        target="k",
        null="a = 3",
        nested="y ~ multi_normal(3*exp(-k*x), C)",
        priors="a ~ normal(0, 10); k ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "y": [2.5, 1.6]},
        options={"matrices": {"C": correlated_errors(np.linspace(0, 3, 30))}},
        sum_of_rows=False,
        knows_new_rows=False,
        refuses=NOT_A_NORMAL_CURVE
        | dict.fromkeys(["sandwich interval", "sandwich errors"], "more independent groups")
        | dict.fromkeys(["log_predictive", "simulate"], "known only for the fitted rows")
        | {"expected errors": "rows are independent", "goodness": "are dependent", "weights": "no row can be repeated"}
        | {"fit_each": "60 rows, but the matrix C is 30 by 30"},
    ),
    Kind(
        "gaussian process",
        "u[row] ~ gp(sd, 0.5, at=at); y ~ poisson(exp(2 + b*x + u[row]))",
        counts_in_space,
        truth={"sd": 0.5, "b": 0.5},
        target="b",
        null="sd = 0.5",
        nested="u[row] ~ gp(0.5, 0.5, at=at); y ~ poisson(exp(2 + b*x + u[row]))",
        priors="sd ~ half_normal(5); b ~ normal(0, 10)",
        new={"x": [0.2, 0.6], "at": [0.3, 2.2], "y": [9, 12]},
        units=(["x"], {"b": -1}),
        method="ml (laplace)",
        sum_of_rows=False,
        refuses=ONE_BLOCK,
    ),
    Kind(
        "latent series",
        "order t; u[t] ~ arma(0, sd, ar=(0.7)); y ~ normal(b*z + u[t], 0.5)",
        noisy_series,
        truth={"sd": 1, "b": 2},
        target="b",
        null="sd = 1",
        nested="order t; u[t] ~ arma(0, 1, ar=(0.7)); y ~ normal(b*z + u[t], 0.5)",
        priors="sd ~ half_normal(5); b ~ normal(0, 10)",
        new={"t": [30, 31], "z": [0.2, 0.6], "y": [0.5, 1.0]},
        units=(["z"], {"b": -1}),
        method="ml (exact)",
        sum_of_rows=False,
        refuses=ONE_BLOCK | {"weights": "each step of a series occurs once"},
    ),
    Kind(
        "autoregression",
        "order t by g; y ~ normal(lag(c + p*y, first=0), s)",
        functools.partial(two_series, step=lambda mean, y: 1 + 0.5 * y),
        truth={"c": 1, "p": 0.5, "s": 0.5},
        target="p",
        null="c = 1",
        nested="order t by g; y ~ normal(lag(1 + p*y, first=0), s)",
        priors="c ~ normal(0, 10); p ~ normal(0, 10); s ~ half_normal(5)",
        new={"t": [30, 30], "g": ["b", "a"], "y": [1.5, 2.0]},
        units=(["y"], {"c": 1, "s": 1}),
        refuses=OF_SERIES,
    ),
    Kind(
        "recursion",
        "order t by g; level = lag(level + a*(y - level), first=0); y ~ normal(level, s)",
        functools.partial(two_series, step=lambda level, y: level + 0.6 * (y - level)),
        truth={"a": 0.6, "s": 0.5},
        target="a",
        null="s = 0.5",
        nested="order t by g; level = lag(level + a*(y - level), first=0); y ~ normal(level, 0.5)",
        priors="a ~ normal(0, 10); s ~ half_normal(5)",
        new={"t": [30, 30], "g": ["b", "a"], "y": [1.5, 2.0]},
        units=(["y"], {"s": 1}),
        refuses=OF_SERIES,
    ),
    Kind(
        "arma",
        "order t by g; y ~ arma(a + b*z, s, ar=(p1, p2))",
        autoregressive_errors,
        truth={"a": 1, "b": 1, "s": 0.5, "p1": 0.5, "p2": 0},
        target="p1",
        null="p2 = 0",
        nested="order t by g; y ~ arma(a + b*z, s, ar=(p1))",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5); p1 ~ normal(0, 5); p2 ~ normal(0, 5)",
        new={"t": [40, 40], "g": ["b", "a"], "z": [0.2, 0.6], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1}),
        refuses=OF_SERIES,
    ),
    Kind(
        "hidden chain",
        "order t by g; state ~ markov(2); y ~ normal(m[state], s); m[1] < m[2]",
        two_regimes,
        truth={"m[1]": 0, "m[2]": 3, "s": 0.7}
        | {"state.p[1,1]": 0.7, "state.p[1,2]": 0.3, "state.p[2,1]": 0.3, "state.p[2,2]": 0.7},
        target="state.p[1,2]",
        null="s = 0.7",
        nested="order t by g; state ~ markov(2); y ~ normal(m[state], 0.7); m[1] < m[2]",
        priors="m[state] ~ normal(0, 10); s ~ half_normal(5)",
        new={"t": [60, 60], "g": ["b", "a"], "y": [0.5, 2.5]},
        units=(["y"], {"m[1]": 1, "m[2]": 1, "s": 1}),
        refuses=OF_SERIES,
    ),
    Kind(
        "extended",
        "y ~ extended(n, normal(m, 1), b, uniform(-8, 8))",
        events,
        truth={"n": 70, "m": 0, "b": 60},
        target="n",
        null="b = 60",
        nested="y ~ extended(n, normal(m, 1), 60, uniform(-8, 8))",
        priors="n ~ half_normal(1000); b ~ half_normal(1000); m ~ normal(0, 10)",
        new={"y": [0.5, 6.0]},
        sum_of_rows=False,
        random_size=True,
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "own family",
        "y ~ mine(a + b*x, s)",
        line_of_maxima,
        truth={"a": 1, "b": 2, "s": 0.5},
        target="b",
        null="a = 1",
        nested="y ~ mine(1 + b*x, s)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1}),
        options={"families": {"mine": th.family(gumbel_logpdf, support=(None, None))}},
        refuses=NOT_A_NORMAL_CURVE,
    ),
    Kind(
        "dask frame",
        "y ~ normal(a + b*x, s)",
        functools.partial(line, n=6000),  # a frame of up to 5,000 rows would be fitted in memory
        truth={"a": 1, "b": 2, "s": 0.5},
        target="b",
        null="a = 1",
        nested="y ~ normal(1 + b*x, s)",
        priors="a ~ normal(0, 10); b ~ normal(0, 10); s ~ half_normal(5)",
        new={"x": [0.2, 0.6], "y": [1.5, 2.0]},
        units=(["y"], {"a": 1, "b": 1, "s": 1}),
        container=functools.partial(dd.from_pandas, npartitions=2),
        refuses=ON_A_DASK_FRAME,
    ),
]


@pytest.fixture(params=KINDS, ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture(params=[kind for kind in KINDS if kind.units], ids=lambda kind: kind.name)
def kind_with_units(request):
    return request.param


@pytest.fixture(params=[kind for kind in KINDS if "x" in kind.new], ids=lambda kind: kind.name)
def kind_with_covariate(request):
    return request.param


@pytest.fixture(autouse=True)
def few_levels_as_many(request, monkeypatch):
    chosen = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    if any(isinstance(each, Kind) and each.many_levels for each in chosen):
        monkeypatch.setattr(levels, "MANY_LEVELS", 3)


@pytest.fixture(autouse=True)
def dask_in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield
