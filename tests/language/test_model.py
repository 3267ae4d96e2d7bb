"""`Model` as an object: built from Python, frozen, picklable, and copied with changes."""

import dataclasses
import math
import pickle

import numpy as np
import pytest

import thetahat as th
from thetahat import families
from thetahat.engine.graph import ZERO, column, constant, gather, parameter
from thetahat.families.base import Domain
from thetahat.fitting.fit import fit_prepared
from thetahat.language.factor import Constraint, Factor, Recording
from thetahat.language.model import Model
from thetahat.language.prepare import prepare
from thetahat.tables.data import codes_of

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 4, 30)
DATA = {"x": X, "y": 1 + 2 * X + RNG.normal(size=30), "g": list("pqr") * 10}
MIXED = "y ~ normal(a + b*x + u[g], s); u[g] ~ normal(0, tau); b ~ normal(0, 5); a < b; twice = 2*b"


def follows(response, family, *arguments):
    return Factor(response.name, Recording.EXACT, (response,), families.build(family, arguments, {}, response))


def outline(model):
    """All that a model says, in a form that can be compared."""
    unknowns = {**model.parameters, **model.latents}
    return (
        {name: (x.levels, x.low.tolist(), x.high.tolist(), x.positive) for name, x in unknowns.items()},
        list(model.latents),
        [x.expressions for x in (*model.observations, *model.priors.values(), *model.latent_laws.values())],
        model.conditions,
        list(model.derived.items()),
        model.index_columns,
        set(model.headers),
    )


def test_factors_give_the_model_that_their_text_gives():
    a, b, s, tau = map(parameter, ["a", "b", "s", "tau"])
    u = gather("u", column(codes_of("g")))
    built = Model.from_factors(
        [
            follows(column("y"), "normal", a + b * column("x") + u, s),
            follows(u, "normal", ZERO, tau),
            follows(b, "normal", ZERO, constant(5)),
        ],
        conditions=[Constraint(b - a, True, "a < b")],
        definitions={"twice": 2 * b},
        levels={"g": ("p", "q", "r")},
    )
    assert outline(built) == outline(prepare(MIXED, DATA)[0])
    assert built.expression("twice + u[q]") is 2 * b + gather("u", 1)


def test_a_model_without_text_is_fitted_within_its_ranges():
    line = follows(column("y"), "normal", parameter("a") + parameter("b") * column("x"), parameter("s"))
    model = Model.from_factors([line], {"b": Domain(high=1.5, closed_high=True)})
    fit = fit_prepared(model, prepare("y ~ normal(a + b*x, s)", DATA)[1])
    assert list(model.parameters) == ["b", "a", "s"]
    assert (fit.estimate["a"], fit.estimate["b"]) == pytest.approx((np.mean(DATA["y"] - 1.5 * X), 1.5))


@pytest.mark.parametrize("travel", [lambda model: model, lambda model: pickle.loads(pickle.dumps(model))])
def test_nothing_in_a_model_can_be_changed(travel):
    original = prepare(MIXED, DATA)[0]
    model = travel(original)
    assert outline(model) == outline(original)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.latents = {}
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.parameters["s"].positive = False
    with pytest.raises(ValueError, match="read-only"):
        model.parameters["s"].low[0] = 1
    with pytest.raises(TypeError, match="cannot be changed"):
        model.priors.pop("b")


def test_a_known_spread_turns_a_latent_into_a_parameter_unless_it_is_declared():
    model = prepare(MIXED, DATA)[0]
    known = model.with_known(["tau"])
    assert (list(model.latents), list(known.latents), list(known.priors)) == (["u"], [], ["b", "u"])
    declared = prepare(MIXED.replace("; u[g]", "; latent u[g]"), DATA)[0]
    assert list(declared.with_known(["tau"]).latents) == ["u"]


def test_added_definitions_give_the_model_of_the_longer_text():
    data = DATA | {"taus": X}
    model = prepare(MIXED, data)[0]
    defined, read = model.with_definitions({"tau": 0.5}), prepare(MIXED + "\ntau = 0.5", data)[0]
    assert (defined.text, defined.notes, outline(defined)) == (read.text, read.notes, outline(read))
    assert "tau" in model.parameters


def test_it_finds_the_statement_of_a_response():
    model = prepare("censored(Y, x > 1) ~ normal(m, s); x ~ gamma(a, b)", DATA)[0]
    assert str(model.statement("y").children[1]) == "normal(m, s)"
    assert str(model.statement("x")) == "x ~ gamma(a, b)"


@pytest.mark.parametrize(
    ("text", "low", "high", "sign"),
    [
        ("y ~ normal(0, 2*v)", 0, math.inf, "positive"),
        ("y ~ normal(0, sd); sd = v/10", 0, math.inf, "positive"),
        ("y ~ normal(0, -v)", -math.inf, 0, "negative"),
        ("y ~ normal(0, v - 1)", 1, math.inf, None),
        ("y ~ bernoulli(v/100)", 0, 100, None),
        ("y ~ bernoulli(v/49)", 0, 49, None),
        ("y ~ bernoulli(1 - v)", 0, 1, None),
        ("y ~ bernoulli((1 + v)/2)", -1, 1, None),
        ("y ~ normal(v, 1); 2*v > 1", 0.5, math.inf, None),
        ("y ~ normal(v, 1); -v < 0", 0, math.inf, None),
        ("y ~ normal(v, 1); -inf < v*3 < v + 1", -math.inf, 0.5, None),
        ("y ~ normal(0, v^2)", -math.inf, math.inf, None),
        ("y ~ normal(0, v*x)", -math.inf, math.inf, None),
        ("y ~ normal(0, v + (v > 0))", -math.inf, math.inf, None),
        ("y ~ uniform(v, v + 1)", -math.inf, math.inf, None),
    ],
)
def test_an_affine_function_of_a_parameter_bounds_it(text, low, high, sign):
    model = Model.from_text(text, ["x", "y"])
    v = model.parameters["v"]
    assert (v.low[0], v.high[0], v.positive, v.negative) == (low, high, sign == "positive", sign == "negative")
    assert not model.conditions


@pytest.mark.parametrize(("sd", "scale"), [("2*v", 2), ("v/10", 0.1), ("-v", -1)])
def test_a_rescaled_sd_is_estimated(sd, scale):
    assert scale * th.fit(f"y ~ normal(m, {sd})", DATA).estimate["v"] == pytest.approx(DATA["y"].std())


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize(("chance", "bound"), [("v/100", 100), ("1 - v", 0)])
def test_a_rescaled_chance_lands_on_its_bound(chance, bound):
    fit = th.fit(f"y ~ bernoulli({chance})", {"y": [1] * 8})
    assert (fit.estimate["v"], fit.findings[0].kind) == (bound, "boundary")


@pytest.mark.parametrize("functions", [np.exp, [np.exp], "exp", {np.exp: "f"}])
def test_functions_must_be_named(functions):
    with pytest.raises(th.ModelError, match=r"functions is a dict|key of functions"):
        th.fit("y ~ normal(f(a), s)", DATA, functions=functions)
