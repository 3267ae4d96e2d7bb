import math

import numpy as np
import pytest

from thetahat.errors import ModelError
from thetahat.options import check_level, check_prior, check_seed, number_above, one_of, whole_number

NOT_NUMBERS = [True, np.True_, "3", None, [3], np.array([3, 4]), 3 + 0j, math.nan, math.inf]


@pytest.mark.parametrize("value", [100, 100.0, np.int8(100), np.float32(100)])
def test_a_whole_number_of_any_type_becomes_an_int(value):
    count = whole_number(value, "reps", 100, least=100)
    assert count == 100
    assert type(count) is int


@pytest.mark.parametrize("value", [*NOT_NUMBERS, 19, 1001, 20.5, 10**400])
def test_a_refused_count_is_told_its_range(value):
    with pytest.raises(ModelError, match="reps is a whole number from 20 to 1,000, not "):
        whole_number(value, "reps", 1000, least=20)


def test_a_count_needs_no_upper_limit():
    assert whole_number(10**400, "n") == 10**400
    with pytest.raises(ModelError, match="n is a whole number, 1 or more, not 0"):
        whole_number(0, "n")


@pytest.mark.parametrize("value", [*NOT_NUMBERS, 0, -1e-300])
def test_a_positive_number_is_finite_and_not_zero(value):
    with pytest.raises(ModelError, match="tol is a finite number above 0, not "):
        number_above(value, "tol")


def test_a_bound_can_be_allowed():
    assert number_above(2, "df", 2, or_equal=True) == 2.0
    with pytest.raises(ModelError, match="df is a finite number, 2 or more, not 1"):
        number_above(1, "df", 2, or_equal=True)


def test_a_wrong_word_gets_the_nearest_choice_or_else_all_of_them():
    choices = ("profile", "wald")
    assert one_of("wald", "method", choices) == "wald"
    with pytest.raises(ModelError, match=r"method cannot be 'Wald'\. Did you mean wald\?"):
        one_of("Wald", "method", choices)
    with pytest.raises(ModelError, match="There are: profile, wald"):
        one_of(np.zeros(2), "method", choices)


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [(check_seed, 0, -1), (check_seed, 7, 7.0), (check_level, 0.9, 90), (check_prior, None, "Flat")],
)
def test_the_named_options(check, good, bad):
    assert check(good) == good
    with pytest.raises(ModelError, match=f"not {bad!r}"):
        check(bad)
