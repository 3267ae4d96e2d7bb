"""Where the text says that a parameter lies: between two bounds, or within its prior."""

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import constant
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

#: A range is held as the quantiles at these probabilities.
_PROBABILITIES = np.array([0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.999])


class StatedRanges:
    """The distributions, in the coordinates, of the parameters that have two bounds or a prior with known arguments."""

    def __init__(self, likelihood: LogLikelihood, names: list[str]) -> None:
        transform = likelihood.transform
        self._quantiles: dict[str, Array] = {}
        for name in names:
            low, high = transform.range_of(name)
            if np.isfinite(high - low):
                self._quantiles[name] = low + (high - low) * _PROBABILITIES
            prior = likelihood.priors.get(name)
            if prior is None or prior.by_row or names_in(*prior.expressions) != [name]:
                continue
            quantiles = [prior.distribution.quantile(constant(p)) for p in _PROBABILITIES]
            values = likelihood.evaluate(quantiles, np.zeros((1, transform.size)))[:, 0, 0]
            if transform.logged[transform.layout[name]]:
                values = np.log(values * transform.signs[transform.layout[name]])
            inside = (low <= values) & (values <= high)
            if inside.all() and np.isfinite(values).all():
                self._quantiles[name] = values

    def __contains__(self, name: str) -> bool:
        return name in self._quantiles

    def draw(self, name: str, count: int, rng: np.random.Generator) -> Array:
        """Random coordinates from the whole of a parameter's range."""
        return np.interp(rng.random(count), _PROBABILITIES, self._quantiles[name])

    def ends(self, name: str) -> Array:
        """The two ends of a parameter's range."""
        return self._quantiles[name][[0, -1]]
