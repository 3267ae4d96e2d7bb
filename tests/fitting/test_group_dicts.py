"""`Fits.to_dict` gives for each group what that group's own Fit does."""

import warnings

import numpy as np
import pytest

import thetahat as th
from thetahat.fitting.group_dicts import unremarkable_dicts

GROUPS = 21


def table():
    """Groups of two sizes. Every third has a fault, and these take turns."""
    rng = np.random.default_rng(0)
    parts = []
    for group in range(GROUPS):
        size = 60 if group % 2 else 75
        x, noise = rng.uniform(0, 3, size), rng.normal(size=size)
        match group % 3 or -(group // 3):
            case 0:
                noise[:2] = 9, 7
            case -1:
                noise = 3 * np.sign(noise) + 0.3 * noise
            case -2:
                noise = np.convolve(rng.normal(size=size + 5), np.ones(6) / 6**0.5, "valid")
            case -3:
                noise = 0.3 * noise + np.sin(6 * x)
            case -4:
                noise *= 1.6
        y = 12 + x + noise
        if group == 15:
            y = y.round()
        if group == 18:
            y[:9] = 12.5
        y[-1] = np.nan if group == 4 else y[-1]
        counts = rng.poisson(np.exp(1 + 0.2 * x + (0.0 if group % 3 else 0.4) * noise))
        parts.append([np.full(size, group), x, y, counts, rng.integers(1, 3, size), rng.random(size) < 0.9])
    return dict(zip(["g", "x", "y", "k", "w", "seen"], np.hstack(parts), strict=True))


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-9, abs=1e-13) if isinstance(expected, float) else expected)


@pytest.mark.parametrize(
    ("model", "options", "kinds"),
    [
        ("y ~ normal(a + b*x, s); rise = 3*b", {}, {"outliers", "misfit", "dependent", "ties"}),
        ("y ~ normal(a + b*x, 1)", {"fixed": {"b": 1}}, {"misfit"}),
        ("y ~ lognormal(m, s)", {"weights": "w"}, {"misfit"}),
        ("censored(y, seen) ~ normal(a + b*x, s)", {}, {"outliers"}),
        ("k ~ poisson(exp(a + b*x))", {}, {"misfit"}),
    ],
)
def test_each_group_has_what_its_own_fit_gives(model, options, kinds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = th.fit_each(model, table(), by="g", **options)
    assert len(unremarkable_dicts(fits._fits, fits.summary)) >= GROUPS // 3
    found = fits.to_dict()["fits"]
    assert_same(found, {label: fit.to_dict(intervals=False) for label, fit in fits.items()})
    assert kinds <= {finding["kind"] for each in found.values() for finding in each["findings"]}


def test_groups_share_no_list():
    fits = th.fit_each("k ~ poisson(exp(a + b*x))", table(), by="g").to_dict()["fits"]
    for key in ("columns", "names", "notes", "findings"):
        assert len({id(each[key]) for each in fits.values()}) == GROUPS
