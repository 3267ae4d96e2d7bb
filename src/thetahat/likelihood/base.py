"""`LogLikelihood`: all that the layers above know of a model on its data.

A new kind of likelihood implements the abstract methods, and `build.make_likelihood` chooses it. The search,
intervals, tests, model choice, audits and saving then work through this protocol.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, unknowns
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import FitError
from thetahat.findings import Finding
from thetahat.language.factor import Constraint, Factor
from thetahat.language.model import Model
from thetahat.likelihood.events import processes
from thetahat.likelihood.latent_draws import draw_latents
from thetahat.likelihood.predictive import Predictive
from thetahat.likelihood.terms import Term
from thetahat.likelihood.transform import Transform
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BlockLayout, Symmetric, require_dense
from thetahat.optimize.objective import CompactObjective, Objective, values_when_moved
from thetahat.tables.units import Units

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROWS_PER_COORDINATE = 20


@dataclass(frozen=True, eq=False)
class LogLikelihood(CompactObjective):
    """A model's log-likelihood on some rows, plus its log prior if it has one. It is an `Objective` for the solver.

    `theta` has a row of coordinates for each problem of a batch. `rows` may hold several data sets, and
    `dataset_index` names the one that each problem runs on: by default the first. Where the likelihood is undefined
    a method gives NaN or -inf, and never raises or warns.
    """

    transformed: TransformedModel
    rows: Rows

    #: Whether, given the parameters, each row follows its factor in `observations` independently of the others.
    factorises: ClassVar[bool] = False
    #: False if `rows` are only a weighted sample of a table that is held elsewhere.
    has_all_rows: ClassVar[bool] = True
    #: Whether the `fixed_effects` are integrated out (REML). A likelihood ratio about them is then invalid.
    is_restricted: ClassVar[bool] = False
    #: Whether neighbouring rows are alike, so that structure in a pilot's residuals is no sign of a missed maximum.
    expects_structure: ClassVar[bool] = False

    # What every kind of likelihood implements.

    @abstractmethod
    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The log-likelihood plus the log prior, shape (problems,)."""

    @abstractmethod
    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The log-likelihood alone."""

    @abstractmethod
    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        """The value, the score (its gradient) and the information (minus its Hessian)."""

    @abstractmethod
    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The log-likelihood of one occurrence of each of the `units`, shape (problems, units)."""

    @abstractmethod
    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The gradient of `pointwise`, shape (problems, units, coordinates)."""

    @abstractmethod
    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The variance of the score, estimated by Σ score·scoreᵀ over the units.

        An outside measurement or a prior is no sample of units, so it adds its information instead.
        """

    @property
    @abstractmethod
    def units(self) -> Units:
        """Which of the rows are independent."""

    @abstractmethod
    def simulator(self, rows: Rows | None = None) -> Simulator:
        """Draws data sets like `rows`, by default the likelihood's own. They need not hold the responses."""

    @abstractmethod
    def predictive(self, theta: Array, rows: Rows, seed: int = 0) -> Predictive:
        """The distribution of `rows` given the fitted data, at `theta`. They are new unless they are `self.rows`."""

    # What a kind of likelihood may add.

    @property
    def has_random_size(self) -> bool:
        """Whether the number of rows is data too, as that of a Poisson process's events is."""
        return bool(processes(self.observations))

    def simulator_of_same_size(self, rows: Rows | None = None) -> Simulator:
        """As `simulator`, but given the number of rows, if that is random."""
        return self.simulator(rows)

    @property
    def cost(self) -> float:
        """About how many simple passes over the rows one evaluation takes."""
        return 1.0

    @property
    def method(self) -> str:
        """How it is computed, if there is a choice that the user should know of, such as "quadrature"."""
        return ""

    @property
    def is_approximate(self) -> bool:
        """Whether its own error could pass for a real difference between two models."""
        return False

    @property
    def row_term(self) -> Term:
        """The explicit sum over the rows, whose constraints and kinks an optimum may lie on. By default none."""
        return Term(ZERO, (), (), self.rows)

    @property
    def default_prior(self) -> DefaultPrior | None:
        """The prior of the parameters that have none in the text, unless it is flat."""
        return None

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> Objective | None:
        """An objective without edges or kinks that tends to this one as `barrier_mu` goes to 0. None if it has none."""
        return None

    @property
    def stepwise(self) -> LogLikelihood | None:
        """For series: the same sum as one that factorises, with each row's factor given the rows before it.

        It serves whatever needs only each row's term, score or rank. It must not be simulated from, or resampled.
        """
        return None

    @property
    def is_recursive(self) -> bool:
        """Whether the factors hold states, so that a row's value cannot be computed from that row's columns."""
        return False

    def value_grad(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array]:
        """The value and the score, which may cost less than the information does."""
        return self.value_grad_hess(theta, dataset_index)[:2]

    def pilot(self) -> Pilot | None:
        """A cheaper likelihood on which to search first. None if this one can be searched as it is."""
        return None

    def coarse(self) -> LogLikelihood | None:
        """A likelihood that costs several times less, and whose maximum is a small step from this one's."""
        return None

    def given_latents(self, theta: Array) -> LogLikelihood | None:
        """The likelihood with the latents held at their estimates at one point, if it has any. It factorises."""
        return None

    def sum_over_rows(self, function: Callable[[Rows], Sequence[Array]]) -> Sequence[Array]:
        """What a function gives on all the rows. It must be additive and pickle, as it may get them part by part."""
        return function(self.rows)

    def n_groups(self, dataset_index: Index) -> Array:
        """For each data set: the fewest groups from which a spread between groups is estimated, or else infinity."""
        return np.full(len(dataset_index), math.inf)

    def whitened_residuals(self, theta: Array) -> dict[str, Array] | None:
        """By label, residuals that are independent and standard normal, for each factor with a known covariance.

        It is None unless the rows depend on each other in no other way.
        """
        return None

    def terms_by_row(self, theta: Array) -> Array:
        """If it does not factorise: each row's log density given the others, shape (problems, rows)."""
        raise FitError('These rows depend on each other, so none has a likelihood of its own. Use the criterion "cv".')

    @property
    def n_flat(self) -> int:
        """How many latent values have a flat law. Each adds an arbitrary constant."""
        return 0

    def with_drawn_latents(self, theta: Array, rows: Rows, rng: np.random.Generator) -> tuple[Array, dict[str, int]]:
        """For a simulation on `rows`: `theta` followed by the latents that are no coordinates, and their layout."""
        names = [name for name in self.model.latents if name not in self.transform.layout]
        return draw_latents(self.transformed, names, theta, rows, rng)

    def findings(self) -> list[Finding]:
        """The doubts that this kind of likelihood has about its data, whatever the optimum."""
        return []

    # What a likelihood with many levels adds.

    @property
    def blocks(self) -> BlockLayout | None:
        """The coordinates of each level, if the information is block diagonal in them and that is worth using."""
        return None

    def compact_derivatives(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Symmetric]:
        """`value_grad_hess`, with a bordered matrix if there are `blocks`."""
        return self.value_grad_hess(theta, dataset_index)

    def compact_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Symmetric:
        """`score_outer_product`, likewise."""
        return self.score_outer_product(theta, dataset_index)

    def level_values(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """By coordinate: the part of `value` that its block affects, or NaN if it is in no block."""
        return np.full(theta.shape, np.nan)

    def values_when_moved(self, theta: Array, positions: Index, moved: Array) -> Array:
        """The values when one coordinate of a point at a time is moved: that at `positions[i]`, to `moved[i]`."""
        return values_when_moved(self, theta, positions, moved)

    # What a restricted likelihood adds.

    @property
    def unrestricted(self) -> LogLikelihood:
        """The likelihood of the data themselves."""
        return self

    @property
    def fixed_effects(self) -> Mask:
        """The coordinates that the restriction integrates out."""
        return np.zeros(self.transform.size, dtype=bool)

    def fixed_design(self) -> tuple[Array, Array]:
        """Their design matrix, without its aliased columns, and the rest of the mean."""
        return np.empty((0, 0)), np.empty(0)

    def fixed_covariance_slopes(self, theta: Array) -> Array:
        """At one point: the derivative of their covariance matrix by each of the other coordinates."""
        return np.empty((len(theta), 0, 0))

    def sampling_covariance(self, inverse: Array, information: Array, dataset_index: Index | None = None) -> Array:
        """The covariance of a batch of estimates, given the information and its inverse."""
        return inverse

    # Which rows to hold, for a likelihood that has only a sample of them. Its value stays the same.

    def with_nearest_rows(self, theta: Array, extreme_arguments: bool) -> Self:
        """With the rows that decide whether each point is on an edge, a kink or a step."""
        return self

    def with_least_likely_rows(self, theta: Array) -> Self:
        """With the rows that are least likely at one point, each of which stands for itself alone."""
        return self

    def with_random_rows(self) -> Self:
        """With only the rows that were drawn at random, each of which stands for itself alone."""
        return self

    # The model, in the coordinates.

    @property
    def model(self) -> Model:
        """The model, in the user's parameters."""
        return self.transformed.model

    @property
    def transform(self) -> Transform:
        """The user's parameters as functions of the coordinates."""
        return self.transformed.transform

    @property
    def observations(self) -> tuple[Factor, ...]:
        """The factors that describe data."""
        return self.transformed.observations

    @property
    def priors(self) -> Mapping[str, Factor]:
        """The priors of the text that are in force."""
        return self.transformed.priors

    @property
    def has_latent_coordinates(self) -> bool:
        """Whether there are latents that are not integrated out."""
        return not self.model.latents.keys().isdisjoint(self.transform.parameters)

    @property
    def has_prior(self) -> bool:
        """Whether `value` is more than `loglik`."""
        return bool(self.priors) or self.has_default_prior

    @property
    def has_default_prior(self) -> bool:
        """Whether there is a `default_prior`. This does not build it."""
        return False

    @cached_property
    def other_terms(self) -> tuple[Term, ...]:
        """The outside measurements and the text's priors."""
        return self.transformed.other_terms(self.rows)

    @property
    def terms(self) -> tuple[Term, ...]:
        """All the explicit terms."""
        return (self.row_term, *self.other_terms)

    @property
    def low(self) -> Array:
        """The lower bound of each coordinate."""
        return self.transformed.transform.low

    @property
    def high(self) -> Array:
        """The upper bound of each coordinate."""
        return self.transformed.transform.high

    @property
    def max_step(self) -> Array:
        """The longest sensible step in each coordinate."""
        return self.transformed.transform.max_step

    @property
    def free(self) -> Mask:
        """The coordinates that are not fixed."""
        return self.low < self.high

    def interior(self, theta: Array) -> Mask:
        """The coordinates that lie strictly between their bounds."""
        return (theta > self.low) & (theta < self.high)

    def subsample(self, size: int, rng: np.random.Generator) -> Rows:
        """About `size` of the rows, or more if there are many parameters, on which a search can begin."""
        if self.rows.size <= size:  # this spares a small fit the making of its units
            return self.rows
        return self.units.subsample(max(size, _ROWS_PER_COORDINATE * self.transform.size), rng)

    def evaluate(
        self, exprs: Sequence[Expr], theta: Array, rows: Rows = NO_ROWS, dataset_index: Index | None = None
    ) -> Array:
        """Expressions in the coordinates, by row: shape (expressions, problems, rows)."""
        return program(exprs, self.transform.layout).values(theta, rows, dataset_index)

    def jacobian(self, expr: Expr, theta: Array, rows: Rows = NO_ROWS, dataset_index: Index | None = None) -> Array:
        """The gradient of an expression in the coordinates, by row: shape (problems, rows, coordinates)."""
        if self.blocks is not None:
            require_dense(rows.size, self.transform.size)
        result = np.zeros((len(theta), rows.size, self.transform.size))
        problem, row = np.ogrid[: len(theta), : rows.size]
        for position, slope in self._slopes_by_leaf(expr, theta, rows, dataset_index):
            result[problem, row, position] += slope
        return result

    def sparse_jacobian(self, expr: Expr, point: Array, rows: Rows = NO_ROWS, dataset: int = 0) -> csr_array:
        """The same at one point, shape (rows, coordinates)."""
        from scipy import sparse

        found = self._slopes_by_leaf(expr, point[None], rows, np.array([dataset]))
        positions = np.array([position[0] for position, _ in found], dtype=np.intp).T.ravel()
        slopes = np.array([slope[0] for _, slope in found]).T.ravel()
        starts = len(found) * np.arange(rows.size + 1)
        matrix = sparse.csr_array((slopes, positions, starts), shape=(rows.size, self.transform.size))
        matrix.sum_duplicates()
        return matrix

    def _slopes_by_leaf(
        self, expr: Expr, theta: Array, rows: Rows, dataset_index: Index | None
    ) -> list[tuple[Index, Array]]:
        """For each leaf: the coordinate that it reads and the slope in it, both of shape (problems, rows)."""
        leaves = unknowns([expr])
        levels = [leaf.args[0] if leaf.args else ZERO for leaf in leaves]
        found = self.evaluate([*gradient(expr, leaves), *levels], theta, rows, dataset_index)
        each = zip(leaves, found, found[len(leaves) :], strict=False)
        return [(self.transform.layout[leaf.name] + level.astype(np.intp), slope) for leaf, slope, level in each]

    # Variants. All have the same coordinates.

    def on(self, rows: Rows) -> LogLikelihood:
        """The same likelihood on other rows with the same columns."""
        return replace(self, rows=rows)

    def with_model(self, transformed: TransformedModel) -> Self:
        """The same kind of likelihood, for a variant of its model."""
        return replace(self, transformed=transformed)

    def within(self, low: Array, high: Array) -> Self:
        """The same likelihood in another box."""
        return self.with_model(replace(self.transformed, transform=self.transform.within(low, high)))

    def subject_to(self, conditions: Iterable[Constraint]) -> Self:
        """The same likelihood under further conditions, written in the user's parameters."""
        transform = copy.copy(self.transform)
        transform.conditions = [*transform.conditions, *conditions]
        return self.with_model(replace(self.transformed, transform=transform))

    def with_observations(self, observations: Iterable[Factor]) -> LogLikelihood:
        """The likelihood of other factors, which is never restricted."""
        return self.unrestricted.with_model(replace(self.transformed, observations=tuple(observations)))

    def without_default_prior(self) -> LogLikelihood:
        """The same, with only the priors of the text."""
        return self

    def without_priors(self) -> LogLikelihood:
        """The likelihood alone."""
        return self.without_default_prior().with_model(replace(self.transformed, priors={}))

    def __reduce__(self) -> tuple[Any, ...]:
        """What is cached may hold compiled code, which cannot be pickled."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


class Simulator(ABC):
    """Draws data sets from a model, many at once, and records them as the observed data were.

    If the rows that it imitates hold several data sets, `dataset_index` names the one for each draw.
    """

    #: The rows that it imitates, with each weight spelt out as repeats, and each one's position among the given rows.
    base: Rows
    origin: Index
    #: `likelihood.on(drawn)` is what to fit to drawn rows. It has the original coordinates.
    likelihood: LogLikelihood

    @property
    @abstractmethod
    def observed(self) -> Rows:
        """The given data, in the form that `likelihood` reads."""

    @property
    @abstractmethod
    def chunk(self) -> int:
        """How many data sets to draw at once, so that memory stays small."""

    @abstractmethod
    def draw(
        self, theta: Array, rng: np.random.Generator, dataset_index: Index | None = None
    ) -> tuple[Rows, dict[str, Array]]:
        """One data set for each row of `theta`; and by label, each response before any censoring or rounding."""

    def rows(self, theta: Array, rng: np.random.Generator, dataset_index: Index | None = None) -> Rows:
        """The data sets alone."""
        return self.draw(theta, rng, dataset_index)[0]


class Pilot(Protocol):
    """A cheap likelihood in the same coordinates as a costly one, whose maxima lead to starts for that."""

    @property
    def likelihood(self) -> LogLikelihood:
        """What to search. It factorises."""

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        """That many starts near each of the pilot's maxima, the most typical ones first."""

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        """A plausible point of the costly likelihood, at random, for each plausible point of the pilot."""


class DefaultPrior(Protocol):
    """A log prior that is no graph."""

    def derivatives(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """The value, the gradient and minus the Hessian, up to this order."""

    def check(self, points: Array) -> None:
        """Raise FitError if the prior exists at none of these plausible points."""
