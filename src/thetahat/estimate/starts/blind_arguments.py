"""Random arguments for a Python function, of which nothing says what they do."""

from collections.abc import Sequence

import numpy as np

from thetahat.estimate.starts.magnitudes import ORDER_ONE, USUALLY, Magnitudes
from thetahat.numerics.arrays import Array
from thetahat.numerics.random_draws import either

#: A peak or a step needs a location and a width at once, which the whole pool of scales would seldom give. So this
#: share of the candidates draws nothing else.
_FEATURE_SHARE = 0.3
#: Such a width, in units of its column's range.
_WIDTH = Magnitudes(0.01, 0.5)
#: The share of the scales that are taken as they are, without a random factor.
_PLAIN_SHARE = 0.4


class BlindArguments:
    """Each of the `columns` and of the curve's `heights` has a value for each candidate, at its reference row."""

    def __init__(self, columns: Sequence[Array], heights: Sequence[Array], rng: np.random.Generator) -> None:
        self._rng, self._count = rng, len(columns[0])
        self._widest = max(columns, key=np.ptp)
        self._scales = _scales(columns, heights)
        self._is_feature = rng.random(self._count) < (_FEATURE_SHARE if np.ptp(self._widest) else 0)

    def draw(self, waves: Array) -> Array:
        """One argument for each candidate. A few are among the `waves`: likely frequencies and periods."""
        rng, count = self._rng, self._count
        chosen = self._scales[rng.integers(len(self._scales), size=count), rng.permutation(count)]
        anything = chosen * either(rng, _PLAIN_SHARE, 1.0, ORDER_ONE.draw(count, rng), count)
        location_or_width = either(rng, 0.5, self._widest, np.ptp(self._widest) * _WIDTH.draw(count, rng), count)
        wanted = np.where(self._is_feature, location_or_width, anything)
        return either(rng, USUALLY, wanted, rng.choice(waves, count), count) if len(waves) else wanted


def _scales(columns: Sequence[Array], heights: Sequence[Array]) -> Array:
    """Sizes that a parameter may have (kinds × candidates): 1, a height, a position, a width, a rate or a slope."""
    count = len(columns[0])
    widths = [np.full(count, np.ptp(x) / 5) for x in columns]
    lengths_and_rates = [x**power for x in (*columns, *widths) for power in (1, -1)]
    slopes = [height / width for height in heights for width in widths]
    return np.array([np.ones(count), *heights, *lengths_and_rates, *slopes])
