"""Random numbers whose size is known only to within some decades."""

from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array
from thetahat.numerics.random_draws import either, log_uniform

#: The chance of the usual case, such as a positive sign, where the other must be tried too.
USUALLY = 0.85


class Magnitudes(NamedTuple):
    """A log-uniform distribution of sizes, and the share of the draws that is positive."""

    low: float
    high: float
    positive: float = 1.0

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """That many numbers."""
        return log_uniform(rng, self.low, self.high, count) * either(rng, self.positive, 1.0, -1.0, count)


#: An expression whose form does not tell its size.
ORDER_ONE = Magnitudes(0.1, 10, USUALLY)
