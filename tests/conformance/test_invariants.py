"""Different routes to one fit give one answer, for each kind of model."""

import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


def findings_of(fit):
    return sorted((finding.kind, finding.names, finding.grave) for finding in fit.findings)


def assert_same_fit(fit, other):
    assert fit.method == other.method
    assert fit.n == other.n
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-5)
    assert fit.estimate == pytest.approx(other.estimate, rel=1e-4, abs=1e-6)
    assert fit.se == pytest.approx(other.se, rel=1e-3, nan_ok=True)
    assert findings_of(fit) == findings_of(other)


def assert_same_as_original(copy, kind, profile="profile interval"):
    assert_same_fit(copy, kind.fit)
    assert copy.estimate == kind.fit.estimate
    new = kind.new if kind.knows_new_rows else None
    assert copy.log_predictive(new) == pytest.approx(kind.fit.log_predictive(new))
    with kind.operation(profile):
        assert tuple(copy.interval(kind.target, method="profile")) == pytest.approx(tuple(kind.profile))


def test_weights_equal_repeated_rows(kind):
    times = 1 + np.arange(len(kind.table)) % 3
    with kind.operation("weights"):
        weighted = kind.fit_to(kind.table.assign(times=times), weights="times")
    if "weights" in kind.refuses:
        return
    repeated = kind.fit_to(kind.table.loc[kind.table.index.repeat(times)].reset_index(drop=True))
    assert weighted.n == repeated.n
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=1e-5)
    assert weighted.estimate == pytest.approx(repeated.estimate, rel=1e-4, abs=1e-6)
    assert weighted.se == pytest.approx(repeated.se, rel=1e-3, nan_ok=True)


def test_row_order_does_not_matter(kind):
    shuffled = kind.table.sample(frac=1, random_state=0).reset_index(drop=True)
    assert_same_fit(kind.fit_to(shuffled), kind.fit)


def test_units_do_not_matter(kind_with_units):
    kind = kind_with_units
    columns, powers = kind.units
    unit = 1e4
    fit = kind.fit_to(kind.table.assign(**{name: unit * kind.table[name] for name in columns}))
    factors = {name: unit ** powers.get(name, 0) for name in kind.truth}
    assert {name: fit.estimate[name] / factors[name] for name in factors} == pytest.approx(kind.fit.estimate, rel=1e-4)
    errors = {name: fit.se[name] / factors[name] for name in factors}
    assert errors == pytest.approx(kind.fit.se, rel=1e-3, nan_ok=True)
    ends = [end / factors[kind.target] for end in fit.interval(kind.target, method="profile")]
    assert ends == pytest.approx(list(kind.profile), rel=1e-3)
    assert findings_of(fit) == findings_of(kind.fit)


def test_a_batch_equals_single_fits(kind):
    other = kind.sample(1)
    both = pd.concat([kind.table.assign(batch="first"), other.assign(batch="second")], ignore_index=True)
    with kind.operation("fit_each"):
        fits = th.fit_each(kind.model, kind.container(both), "batch", **kind.options)
        assert_same_fit(fits["first"], kind.fit)
        assert_same_fit(fits["second"], kind.fit_to(other))


def test_loaded_equals_original(kind, tmp_path):
    with kind.operation("save"):
        kind.fit.save(tmp_path / "fit.json")
        loaded = th.load(tmp_path / "fit.json", **{key: kind.options.get(key) for key in ("functions", "families")})
        assert_same_as_original(loaded, kind, profile="profile after loading")


def test_unpickled_equals_original(kind):
    with kind.operation("pickle"):
        assert_same_as_original(pickle.loads(pickle.dumps(kind.fit)), kind)
