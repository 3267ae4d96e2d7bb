"""Graphs, errors and fits survive pickle and deepcopy."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import thetahat as th
from thetahat.engine import ops
from thetahat.engine.graph import column, parameter
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.families import FAMILIES
from thetahat.families.member import Member
from thetahat.tables import read

RNG = np.random.default_rng(0)
DATA = {
    "x": RNG.random(60),
    "y": RNG.gamma(3, 1, 60) + np.tile([0, 2, 4, 1, 3, 5], 10),
    "seen": RNG.integers(0, 2, 60),
    "site": list("abcdef") * 10,
}


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def running(x, b):
    return np.cumsum(x) * b


def test_a_deep_graph_comes_back_as_the_same_node():
    node = parameter("a")
    for _ in range(5_000):
        node = ops.exp(node) + column("x")
    assert again(node) is node
    assert copy.deepcopy(node) is node


@pytest.mark.parametrize("family", FAMILIES.values(), ids=list(FAMILIES))
def test_every_spelling_of_a_family_and_its_formulas(family):
    for spelling in (family.usual, *family.spellings):
        member = Member(family, [parameter(name) for name in spelling.arguments], spelling)
        assert again(member).family is family
        assert again(member).args == member.args
    formulas = [member.logcdf(column("y")), member.quantile(column("p")), member.mean()]
    assert again(formulas) == formulas


def test_rows_leave_their_cache_behind():
    rows = Rows(60, {"x": DATA["x"]})
    data_values(ops.log(column("x")), rows)
    assert rows.cache
    assert not again(rows).cache


def test_errors_keep_their_details():
    for error in (th.ModelError("no", "y ~ z", 4), th.DataError("bad", "x", 3, 0.5), th.FitError("lost")):
        assert (type(again(error)), str(again(error)), vars(again(error))) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("censored(y, seen) ~ gamma(shape=k, scale=s[site]); k ~ normal(3, 1)", {}),
        ("x ~ density(exp(-a*x), 0, 1); m = mean(x)", {}),
        ("y ~ normal(m + u[site], sd); u[site] ~ normal(0, tau)", {}),
        ("seen ~ bernoulli(expit(a + b*x))", {"prior": "jeffreys"}),
        ("site ~ categorical(p)", {}),
        ("y ~ normal(running(x, b), sd)", {"functions": {"running": running}}),
    ],
)
def test_a_fit_works_after_a_journey(model, options):
    fit = th.fit(model, DATA, **options)
    ends = list(fit.interval(fit.names[0], method="profile"))
    for copied in (again(fit), copy.deepcopy(fit), again(again(fit))):
        assert (copied.estimate, copied.se, copied.method) == (fit.estimate, fit.se, fit.method)
        assert list(copied.interval(fit.names[0], method="profile")) == pytest.approx(ends)


def test_some_rows_of_a_file_travel_alone_and_keep_their_places(tmp_path):
    lines = [f"{i},{'oops' if i == 700 else i},s{i % 7}" for i in range(5_000)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,site", "", *lines]))
    part = read(tmp_path / "t.csv").take([3, 700, 4_000])
    assert len(pickle.dumps(part)) < 3_000
    copied = again(again(part).take([1, 2]))
    assert list(copied.numbers("a")) == [700, 4_000]
    assert copied.labels("site")[1] == ("s0", "s3")
    errors = []
    for table in (part, copied):
        with pytest.raises(th.DataError, match="oops") as caught:
            table.numbers("b")
        errors.append((str(caught.value), caught.value.row))
    assert errors[0] == errors[1]


def test_a_result_travels_from_a_process_that_never_fitted():
    script = (
        "import pickle, sys, thetahat as th; "
        "info = th.information('y ~ gamma(shape=k, scale=s)', at={'k': 1, 's': 2}, n=10); "
        "sys.stdout.buffer.write(pickle.dumps(info))"
    )
    info = pickle.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert info.matrix == pytest.approx(10 * np.array([[np.pi**2 / 6, 1 / 2], [1 / 2, 1 / 4]]))
