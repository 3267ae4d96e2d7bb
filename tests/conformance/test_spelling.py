"""One model, however it is spelt, gives one answer."""

import copy
import functools
import pickle
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

REPS = 100


@dataclass
class Base:
    """A model `y ~ family(arguments)`, whose other statements give the ranges that a bare name would imply."""

    name: str
    family: str
    arguments: list[str]
    statements: str
    parameters: str
    table: dict
    new: dict = field(default_factory=dict)
    #: The right side of `y ~`, with a combinator in place of a location or a scale.
    combinators: dict[str, str] = field(default_factory=dict)
    #: Set where the default intervals and bands take seconds of simulation. Only this profile is compared then.
    profiled: str | None = None

    def text(self, right=None):
        right = right or f"{self.family}({', '.join(self.arguments)})"
        return f"y ~ {right}\n{self.statements}"

    @functools.cached_property
    def answers(self):
        return answers(th.fit(self.text(), self.table), self)


def answers(fit, base, renamed=None, factor=1):
    """What a fit says, in the terms of the base model. There the parameter `renamed` is `factor` times `theta` here."""
    found = {"method": fit.method, "loglik": fit.loglik, "estimate": {}, "se": {}, "ends": {}, "how": {}}
    for name in base.parameters.split():
        own = "theta" if name == renamed else name
        times = factor if name == renamed else 1
        found["estimate"][name] = times * fit.estimate[own]
        found["se"][name] = abs(times) * fit.se[own]
        if base.profiled not in (None, name):
            continue
        interval = fit.interval(own, method="profile") if base.profiled else fit.interval(own, reps=REPS)
        found["ends"][name] = [times * end for end in interval][:: 1 if times > 0 else -1]
        found["how"][name] = (interval.method, interval.detail, sorted(finding.kind for finding in interval.findings))
    found["bands"] = {}
    if not base.profiled:
        bands = fit.predict(base.new)
        found["bands"] = {name: list(bands[name]) for name in ("mean", "mean_low", "mean_high", "low", "high")}
    found["findings"] = []
    for finding in fit.findings:
        names = {renamed if name == "theta" else name for name in finding.names}
        found["findings"].append((finding.kind, sorted(names - {"term"}), finding.grave))
    return found


def assert_same_answers(found, expected):
    assert found["method"] == expected["method"]
    assert found["loglik"] == pytest.approx(expected["loglik"], abs=1e-5)
    assert found["estimate"] == pytest.approx(expected["estimate"], rel=1e-4, abs=1e-6)
    assert found["se"] == pytest.approx(expected["se"], rel=1e-3, nan_ok=True)
    assert sorted(found["findings"]) == sorted(expected["findings"])
    assert found["how"] == expected["how"]
    for name, (low, high) in expected["ends"].items():
        assert found["ends"][name] == pytest.approx([low, high], abs=0.01 * (high - low)), name
    for name, values in expected["bands"].items():
        assert found["bands"][name] == pytest.approx(values, rel=2e-3), name


def rng():
    return np.random.default_rng(0)


X = np.linspace(0, 5, 6)
GROUP = np.arange(32) % 8
LINE = {"x": X, "y": rng().normal(1 + 2 * X)}
GROUPED = {"g": GROUP, "y": rng().normal(3 + np.linspace(-2, 2, 8)[GROUP])}

BASES = [
    Base(
        "normal",
        "normal",
        ["a + b*x", "s"],
        "s > 0",
        "a b s",
        LINE,
        {"x": [7.0]},
        {"shifted": "shifted(normal(0, s), a + b*x)", "scaled": "shifted(scaled(normal(0, 1), s), a + b*x)"},
    ),
    Base(
        "lognormal",
        "lognormal",
        ["m", "s"],
        "s > 0",
        "m s",
        {"y": rng().lognormal(1, 0.5, 10)},
        combinators={"scaled": "scaled(lognormal(0, s), exp(m))"},
    ),
    Base(
        "weibull",
        "weibull",
        ["k", "s"],
        "k > 0; s > 0",
        "k s",
        {"y": 3 * rng().weibull(2, 12)},
        combinators={"scaled": "scaled(weibull(k, 1), s)"},
    ),
    Base(
        "gumbel",
        "gumbel",
        ["m", "s"],
        "s > 0",
        "m s",
        {"y": rng().gumbel(10, 2, 12)},
        combinators={"shifted": "shifted(gumbel(0, s), m)", "scaled": "shifted(scaled(gumbel(0, 1), s), m)"},
    ),
    Base(
        "gamma",
        "gamma",
        ["k", "r"],
        "k > 0; r > 0",
        "k r",
        {"y": rng().gamma(3, 0.5, 12)},
        combinators={"scaled": "scaled(gamma(k, 1), 1/r)"},
    ),
    Base("poisson", "poisson", ["m"], "m > 0", "m", {"y": rng().poisson(3, 6)}),
    Base("no counts", "poisson", ["m"], "m > 0", "m", {"y": np.zeros(6)}),
    Base("binomial", "binomial", ["10", "p"], "0 < p < 1", "p", {"y": rng().binomial(10, 0.3, 4)}),
    Base(
        "logistic",
        "binomial",
        ["10", "expit(a + b*x)"],
        "",
        "a b",
        {"x": X, "y": rng().binomial(10, special.expit(X - 2))},
        {"x": [3.0]},
    ),
    Base(
        "gev",
        "gev",
        ["m", "s", "k"],
        "s > 0",
        "m s k",
        {"y": stats.genextreme.ppf((np.arange(30) + 0.5) / 30, 0.75, 10, 2)},
        combinators={"shifted": "shifted(gev(0, s, k), m)", "scaled": "shifted(scaled(gev(0, 1, k), s), m)"},
        profiled="s",
    ),
    Base(
        "gpd",
        "gpd",
        ["s", "k"],
        "s > 0",
        "s k",
        {"y": stats.genpareto.ppf((np.arange(30) + 0.5) / 30, -0.7, 0, 2)},
        combinators={"scaled": "scaled(gpd(1, k), s)"},
        profiled="k",
    ),
    Base(
        "on a bound",
        "normal",
        ["m", "1"],
        "m > 0",
        "m",
        {"y": rng().normal(-0.5, 1, 8)},
        combinators={"shifted": "shifted(normal(0, 1), m)"},
    ),
    Base(
        "latent",
        "normal",
        ["m + u[g]", "s"],
        "u[g] ~ normal(0, tau); s > 0; tau > 0",
        "m s tau",
        GROUPED,
        {"g": [3, 99]},
        {"shifted": "shifted(normal(0, s), m + u[g])"},
    ),
]

#: A parameter is replaced by the text, and so is that many times `theta`.
SUBSTITUTIONS = {"renamed": ("theta", 1), "negated": ("(-theta)", -1), "rescaled": ("(theta/1000)", 1e-3)}


def cases(items_of):
    return [pytest.param(base, item, id=f"{base.name}-{item}") for base in BASES for item in items_of(base)]


@pytest.mark.parametrize("substitution", SUBSTITUTIONS)
@pytest.mark.parametrize(("base", "name"), cases(lambda base: base.parameters.split()))
def test_a_parameter_may_be_substituted(base, name, substitution):
    replacement, factor = SUBSTITUTIONS[substitution]
    fit = th.fit(re.sub(rf"\b{name}\b", replacement, base.text()), base.table)
    assert_same_answers(answers(fit, base, name, factor), base.answers)


@pytest.mark.parametrize(("base", "position"), cases(lambda base: range(len(base.arguments))))
def test_an_argument_may_move_into_a_definition(base, position):
    arguments = list(base.arguments)
    arguments[position] = "term"
    model = base.text(f"{base.family}({', '.join(arguments)})") + f"\nterm = {base.arguments[position]}"
    assert_same_answers(answers(th.fit(model, base.table), base), base.answers)


@pytest.mark.parametrize(("base", "combinator"), cases(lambda base: base.combinators))
def test_a_combinator_may_stand_for_a_location_or_a_scale(base, combinator):
    fit = th.fit(base.text(base.combinators[combinator]), base.table)
    assert_same_answers(answers(fit, base), base.answers)


@pytest.mark.parametrize("latent", ["scaled(normal(0, 1), tau)", "shifted(normal(1, tau), -1)"])
def test_a_combinator_may_spell_the_family_of_a_latent(latent):
    base = next(base for base in BASES if base.name == "latent")
    fit = th.fit(base.text().replace("normal(0, tau)", latent), base.table)
    assert_same_answers(answers(fit, base), base.answers)


@pytest.mark.parametrize(
    ("value", "right"),
    [
        (0, "poisson(m)"),
        (7, "poisson(m)"),
        *[(count, "poisson(m + 3); m > 0") for count in range(3, 7)],
        (3, "binomial(10, m)"),
        (10, "binomial(10, m)"),
        (1.5, "normal(m, 0.2)"),
        (2.5, "exponential(m)"),
    ],
)
def test_a_literal_is_a_table_of_one_row(value, right):
    literal = th.fit(f"{value} ~ {right}", None)
    row = th.fit(f"y ~ {right}", {"y": [value]})
    assert literal.loglik == pytest.approx(row.loglik, abs=1e-6)
    assert literal.estimate == pytest.approx(row.estimate, abs=1e-5)
    assert [(f.kind, f.names) for f in literal.findings] == [(f.kind, f.names) for f in row.findings]
    for side in ("both", "upper"):
        found, expected = (fit.interval("m", level=0.9, side=side, reps=4 * REPS) for fit in (literal, row))
        assert (found.method, found.detail) == (expected.method, expected.detail)
        assert tuple(found) == pytest.approx(tuple(expected), rel=0.02)


COUNTS = "y ~ poisson(m); m ~ gamma(2, 4)"
MEAN = "y ~ normal(m, 2); m ~ normal(1, 3)"
WAITS = "y ~ exponential(m); m ~ gamma(2, 4)"


@pytest.mark.parametrize(
    ("model", "respelt"),
    [
        (COUNTS, "y ~ poisson(theta); theta ~ gamma(2, 4); m = theta"),
        (COUNTS, "y ~ poisson(theta/1000); theta ~ gamma(2, 0.004); m = theta/1000"),
        (COUNTS, "y ~ poisson(term); term = m; m ~ gamma(2, 4)"),
        (COUNTS, "y ~ poisson(m); m ~ scaled(gamma(2, 1), 0.25)"),
        (COUNTS, "3 ~ poisson(m); m ~ gamma(2, 4)"),
        (MEAN, "y ~ normal(-theta, 2); theta ~ normal(-1, 3); m = -theta"),
        (MEAN, "y ~ normal(theta/1000, 2); theta ~ normal(1000, 3000); m = theta/1000"),
        (MEAN, "y ~ shifted(normal(0, 2), m); m ~ normal(1, 3)"),
        (MEAN, "y ~ normal(m, 2); m ~ shifted(scaled(normal(0, 1), 3), 1)"),
        (MEAN, "3 ~ normal(m, 2); m ~ normal(1, 3)"),
        (WAITS, "y ~ scaled(exponential(1), 1/m); m ~ gamma(2, 4)"),
    ],
)
def test_a_conjugate_posterior_stays_exact(model, respelt):
    table = {"y": [3]}
    expected = th.posterior(model, table, draws=200)
    found = th.posterior(respelt, table if respelt.startswith("y") else None, draws=200)
    assert found.method == expected.method == "exact"
    assert found.log_evidence == pytest.approx(expected.log_evidence)
    assert tuple(found.interval("m")) == pytest.approx(tuple(expected.interval("m")))


@pytest.mark.parametrize("index", range(5))
def test_a_gev_shape_may_have_the_sign_of_scipy(index):
    y = stats.genextreme.rvs(0.8, 10, 2, size=(5, 30), random_state=rng())[index]
    fit, negated = (th.fit(f"y ~ gev(m, s, {shape})", y) for shape in ("k", "-k"))
    assert negated.ok == fit.ok
    if fit.ok:
        expected = tuple(fit.interval("s", method="profile"))
        assert tuple(negated.interval("s", method="profile")) == pytest.approx(expected, rel=0.01)


def test_a_negated_gpd_shape_keeps_its_simulated_interval():
    table = next(base.table for base in BASES if base.name == "gpd")
    expected = th.fit("y ~ gpd(s, k)", table).interval("k", reps=REPS)
    found = th.fit("y ~ gpd(s, -k)", table).interval("k", reps=REPS)
    assert found.detail == expected.detail == "simulation"
    assert [-found.high, -found.low] == pytest.approx(list(expected), abs=0.01)


@pytest.mark.parametrize("reference", "abc")
def test_any_level_may_be_the_reference(reference):
    table = pd.DataFrame({"g": np.repeat(list("abc"), 30), "y": rng().poisson(np.repeat([2, 3, 4], 30))})
    fit = th.fit("y ~ poisson(exp(m + r[g]))", table, fixed={f"r[{reference}]": 0})
    means = table.groupby("g").y.transform("mean")
    result = fit.test("r = 0", method="chi2")
    assert result.df == 2
    assert result.statistic == pytest.approx(2 * np.sum(table.y * np.log(means / table.y.mean())))


@pytest.mark.parametrize(
    "right",
    [
        "zero_inflated(poisson(m), p)",
        "truncated(poisson(m), 0, 20)",
        "shifted(normal(0, s), m)",
        "scaled(normal(1, s), m)",
        "mixture(p, poisson(0.1), poisson(m))",
    ],
)
def test_a_fit_with_a_combinator_can_be_copied(right):
    fit = th.fit(f"y ~ {right}", rng().poisson(3, 80) * (np.arange(80) % 3 > 0))
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert twin.log_predictive({"y": [0, 2]}) == pytest.approx(fit.log_predictive({"y": [0, 2]}))
