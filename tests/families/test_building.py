"""Calls that are wrong get a message that says what to write."""

import math

import pytest

from thetahat.engine.graph import Primitive, parameter
from thetahat.engine.ops import exp
from thetahat.errors import ModelError

MISTAKES = [
    (lambda c, y: c("gama", 1, 2), "Did you mean gamma"),
    (lambda c, y: c("normal", 0), "needs its sd"),
    (lambda c, y: c("normal", 0, 1, 2), "takes 2 arguments, but has 3"),
    (lambda c, y: c("gamma", 1, scael=2), "Did you mean scale"),
    (lambda c, y: c("gamma", 1, 2, scale=2), "cannot take shape and rate and scale together"),
    (lambda c, y: c("normal", 0, mu=1), "given its mean twice"),
    (lambda c, y: c("normal", c("normal", 0, 1), 1), "not a distribution"),
    (lambda c, y: c("normal", 0, -1), "normal's sd must be above 0, but it is -1"),
    (lambda c, y: c("normal", 0, math.inf), "normal's sd must be .*finite"),
    (lambda c, y: c("normal", math.nan, 1), "finite number"),
    (lambda c, y: c("gamma", 1, scale=0), "gamma's scale must be above 0"),
    (lambda c, y: c("binomial", 2.5, "p"), "whole number"),
    (lambda c, y: c("bernoulli", 1.5), "at most 1"),
    (lambda c, y: c("uniform", 3, 2), r"high - low\) must be above 0"),
    (lambda c, y: c("triangular", 0, 3, 2), "high - mode must be at least 0"),
    (lambda c, y: c("truncated", "x", 0, 1), "must be a distribution"),
    (lambda c, y: c("truncated", c("normal", 0, 1), 0), "both limits"),
    (lambda c, y: c("truncated", c("normal", 0, 1), 2, 1), "high - low"),
    (lambda c, y: c("truncated", c("normal", 0, 1), lo=2), "Did you mean low"),
    (lambda c, y: c("truncated", c("gamma", "a", 1), -2, 0), "none of gamma's probability"),
    (lambda c, y: c("truncated", c("poisson", "a"), 1.2, 1.8), "none of poisson's probability"),
    (lambda c, y: c("truncated", c("poisson", 1), "a", 9), "cannot be estimated"),
    (lambda c, y: c("shifted", c("poisson", 1), 0.5), "whole number"),
    (lambda c, y: c("shifted", c("poisson", 1), "a"), "cannot be estimated"),
    (lambda c, y: c("shifted", c("normal", 0, 1)), "needs its by"),
    (lambda c, y: c("scaled", c("poisson", 1), 2), "Scale its mean"),
    (lambda c, y: c("scaled", c("normal", 0, 1), -2), "above 0"),
    (lambda c, y: c("scaled", c("zero_inflated", c("gamma", 1, 1), 0.1), 2), "zero_inflated outermost"),
    (lambda c, y: c("mixture", 0.5, c("normal", 0, 1), 0.5, c("normal", 1, 1)), "remainder"),
    (lambda c, y: c("mixture", c("normal", 0, 1), 0.5, c("normal", 1, 1)), "w1 must be a number"),
    (lambda c, y: c("mixture", 0.5, c("normal", 0, 1), c("poisson", 1)), "poisson, which has masses, with normal"),
    (lambda c, y: c("mixture", 0.7, c("poisson", 1), 0.7, c("poisson", 2), c("poisson", 3)), "last weight"),
    (lambda c, y: c("density", exp(y), 0, math.inf), "infinite area"),
    (lambda c, y: c("density", y, -1, 2), "negative"),
    (lambda c, y: c("density", y, 0, y), "cannot depend on the response"),
    (lambda c, y: c("density", Primitive("f", abs, rowwise=False)(y), 0, 1), "Python function"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_explained(kit, mistake, message):
    with pytest.raises(ModelError, match=message) as caught:
        mistake(kit.call, kit.Y)
    assert caught.value.position is None


def test_arguments_go_by_position_name_or_alias(kit):
    calls = [kit.call("normal", "m", "s"), kit.call("normal", sd="s", mean="m"), kit.call("normal", "m", sigma="s")]
    assert len({call.logpdf(kit.Y) for call in calls}) == 1
    assert kit.call("gamma", "k", scale="s").arguments()[1][::2] == (parameter("s"), "gamma's scale")
