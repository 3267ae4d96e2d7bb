"""A curve that is to be fitted by least squares, as each part of the search for it is given it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.amplitudes import Amplitudes
from thetahat.estimate.starts.hints import NO_HINTS, Hints
from thetahat.estimate.starts.ranges import StatedRanges
from thetahat.estimate.starts.sampler import WORKING, StartSampler
from thetahat.estimate.starts.varpro import VariableProjection
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class CurveProblem:
    """`curve` is fitted to the column WORKING. The parameters that are not in `names` keep their values in `base`."""

    curve: Expr
    transform: Transform
    rows: Rows
    base: Array
    names: Sequence[str]
    rng: np.random.Generator
    ranges: StatedRanges | None = None

    @property
    def working(self) -> Array:
        """The values that the curve should be near."""
        return self.rows.columns[WORKING]

    def other_than(self, linear: Collection[str]) -> list[str]:
        """The rest of the `names`."""
        return [name for name in self.names if name not in linear]

    def projection(self, linear: list[str], amplitudes: Amplitudes | None) -> VariableProjection:
        """The objective in which these parameters are solved for."""
        nonlinear = self.other_than(linear)
        return VariableProjection(self.curve, self.transform, self.rows, self.base, linear, nonlinear, amplitudes)

    def sampler(
        self, theta: Array, names: Iterable[str], linear: Collection[str] = (), hints: Hints = NO_HINTS
    ) -> StartSampler:
        """What draws some parameters of the candidates `theta`, in place."""
        return StartSampler(self.transform, self.rows, theta, names, self.rng, linear=linear, hints=hints)
