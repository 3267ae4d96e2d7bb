"""Random start values in the data's own units, by passing a wanted size down the expression graph.

Each candidate is drawn at one random row, its reference row. `match` gives an expression a wanted value there, by
drawing all its unknown parts but the last and solving for that one. `sample_scale` gives it a plausible size: 0.05 to
50 for a function's argument, 0.1 to 10 for an exponent, 0.01 to 100 times its known siblings for a term of a sum,
inside or just outside a column's range for a shift, and a periodogram's maximum for a frequency. Some draws come from
the range that bounds or a prior state instead.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import product

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.algebra import SUMS, factors, names_in
from thetahat.engine.graph import GATHER, ONE, PARAMETER, ZERO, Expr, Primitive, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.whole_table import rows_as_given
from thetahat.estimate.starts.blind_arguments import BlindArguments
from thetahat.estimate.starts.frequencies import FrequencyBand
from thetahat.estimate.starts.hints import NO_HINTS, Hints
from thetahat.estimate.starts.magnitudes import ORDER_ONE, USUALLY, Magnitudes
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.random_draws import either

#: The column that holds the values to which a curve is being fitted.
WORKING = "#working"

#: The rows at which a shape is evaluated to find its height.
_ROWS_FOR_EXTREME = 24


#: A parameter that the data say nothing about.
_UNINFORMED = Magnitudes(0.1, 3, USUALLY)
_EXPONENT = Magnitudes(0.1, 10, 0.65)
#: The argument of a function such as exp: usually moderate, and sometimes large, as in an Arrhenius rate.
_ARGUMENT = Magnitudes(0.05, 50, 0.5)
_LARGE_ARGUMENT = Magnitudes(50, 5e3, 0.5)
#: The spread of a sum is the size of its terms, which may cancel. This is the spread over the sum's wanted value,
_RELATIVE_SPREAD = Magnitudes(0.02, 2)
#: these are the spreads inside a function that is matched and inside one that is only given a size,
_MATCHED_ARGUMENT_SPREAD = Magnitudes(0.1, 20)
_ARGUMENT_SPREAD = Magnitudes(0.3, 30)
#: and this is one term over the spread.
_TERM = Magnitudes(0.3, 3, 0.5)
#: A term over the constant that it modulates, as in 1 + m*sin(x). It keeps the sum from changing sign.
_MODULATION = Magnitudes(0.1, 0.9, 0.5)
#: Offsets of a location, in units of its column's range: from a row, from a salient row, and beyond the range.
_NEAR_ROW = Magnitudes(1e-3, 0.1, 0.5)
_NEAR_SALIENT_ROW = Magnitudes(1e-4, 0.03, 0.5)
_BEYOND_RANGE = Magnitudes(0.01, 10)
#: In the same units, the width of a density, which may be one line of many; and a term of it, as a Voigt has two.
_PEAK_WIDTH = Magnitudes(0.004, 0.25)
_PART_OF_WIDTH = Magnitudes(0.4, 1)

#: The share of a parameter's draws that comes from its stated range, whatever the data suggest.
_STATED_SHARE = 0.25

_PRODUCTS = (ops.multiply, ops.divide, ops.negative)
WAVES = (ops.sin, ops.cos, ops.tan)
_SWITCHES = (ops.less, ops.less_equal, ops.equal, ops.minimum, ops.maximum)
#: Functions that pass their argument's units on, and so do not say how large it is.
_UNIT_KEEPING = (ops.sqrt, ops.absolute, ops.log)
INVERSE_FUNCTIONS: dict[Primitive, Callable[[Array], Array]] = {
    ops.exp: np.log,
    ops.expm1: np.log1p,
    ops.expit: special.logit,
    ops.ndtr: special.ndtri,
    ops.log: np.exp,
    ops.log1p: np.expm1,
    ops.sqrt: np.square,
    ops.absolute: np.abs,
    ops.negative: np.negative,
}


class StartSampler:
    """Fills in the `open` parameters of `theta` (candidates × coordinates), in place.

    `linear` ones are left for least squares. In the first `n_deterministic` candidates, the slopes and the exponents of
    known bases are zero.
    """

    def __init__(
        self,
        transform: Transform,
        rows: Rows,
        theta: Array,
        open_names: Iterable[str],
        rng: np.random.Generator,
        *,
        linear: Collection[str] = (),
        hints: Hints = NO_HINTS,
        n_deterministic: int = 0,
    ) -> None:
        self.transform = transform
        self.rows = rows
        self.theta = theta
        self.rng = rng
        self.open = set(open_names)
        self.linear = set(linear)
        self.hints = hints
        self.count = len(theta)
        #: Which candidates get random slopes.
        self.random_mask = np.arange(self.count) >= n_deterministic
        covariates = [rows.columns[name] for name in sorted(rows.columns.keys() - {WORKING})]
        #: `focused` marks the candidates that have a salient reference row, and put any location close to it.
        self.reference_rows, self.focused = hints.reference_rows(rows.size, covariates, self.count, rng)
        #: The maximum of a periodogram from which each candidate's last frequency came, or else 0.
        self.lobes: Index = np.zeros(self.count, dtype=np.intp)
        #: The frequencies and periods that were offered to an opaque function.
        self.waves: Array = np.empty(0)
        columns = {name: values[self.reference_rows, None] for name, values in rows.columns.items()}
        self._at_reference_rows = Rows(1, columns)
        self._names: dict[Expr, frozenset[str]] = {}

    def _has(self, node: Expr, names: set[str]) -> bool:
        if node not in self._names:
            self._names[node] = frozenset(names_in(node))
        return not self._names[node].isdisjoint(names)

    def _known(self, node: Expr) -> bool:
        return not (self._has(node, self.open) or self._has(node, self.linear))

    def _value(self, node: Expr) -> Array:
        """The expression for each candidate, at its reference row."""
        evaluate = program([node], self.transform.layout, "interpreter")
        with rows_as_given():
            return np.asarray(evaluate.values(self.theta, self._at_reference_rows, np.arange(self.count))[0, :, 0])

    def _extreme(self, node: Expr) -> Array:
        """For each candidate, the expression's value of largest size at its reference row and some others."""
        if needs_all_rows([node]):
            return self._value(node)
        rows = self.rows.take(self.reference_rows[:_ROWS_FOR_EXTREME])
        values = program([node], self.transform.layout, "interpreter").values(self.theta, rows)[0]
        values = np.column_stack([self._value(node), values])
        return np.asarray(values[np.arange(self.count), np.abs(values).argmax(axis=1)])

    def _draw(self, magnitudes: Magnitudes) -> Array:
        return magnitudes.draw(self.count, self.rng)

    def _either(self, chance: float, first: Array | float, second: Array | float) -> Array:
        return either(self.rng, chance, first, second, self.count)

    def _implies_size(self, node: Expr) -> bool:
        """Whether the expression's own form says how large its unknowns should be."""
        if self._known(node):
            return True
        if node.op in (PARAMETER, GATHER) or (node.op is ops.exp and node.args[0].op in (PARAMETER, GATHER)):
            return False
        if node.op in SUMS:
            return any(map(self._implies_size, ops.terms(node)))
        if node.op in _PRODUCTS:
            return all(map(self._implies_size, factors(node)))
        if node.op is ops.power or node.op in _UNIT_KEEPING:
            return self._implies_size(node.args[0])
        return True

    def _assign(self, name: str, values: Array) -> None:
        """Set a parameter, within its bounds. A value that is not finite is replaced by another candidate's."""
        at = self.transform.positions([name])
        low, high = self.transform.low[at], self.transform.high[at]
        finite = np.isfinite(values)
        if not finite.all():
            replacements = self.rng.choice(values[finite], self.count) if finite.any() else 1.0
            values = np.where(finite, values, replacements)
        if self.hints.ranges and name in self.hints.ranges:
            values = self._either(_STATED_SHARE, self.hints.ranges.draw(name, self.count, self.rng), values)
        values = values[:, None]
        outside = (values < low) | (values > high)
        if outside.any():
            anywhere = low + (high - low) * self.rng.uniform(0.02, 0.98, (self.count, 1))
            mirrored = 2 * values.clip(low, high) - values
            values = np.where(outside, np.where(np.isfinite(high - low), anywhere, mirrored), values)
        self.theta[:, at] = values
        self.open.discard(name)

    def match(self, node: Expr, target: Array, spread: Array | None = None) -> None:
        """Draw the open parameters under `node` so that it is near `target`, with terms of size `spread`."""
        if not self._has(node, self.open):
            return
        op = node.op
        if self._has(node, self.linear):
            self.sample_scale(node)
        elif op in (PARAMETER, GATHER):
            self._assign(node.name, target)
        elif op in SUMS:
            if spread is None:
                spread = np.abs(target) * self._draw(_RELATIVE_SPREAD)
            self._match_sum(node, target, spread)
        elif op in _PRODUCTS or (op is ops.power and factors(node) != {node: 1}):
            self._match_product(node, target, spread)
        elif op is ops.power:
            self.match(node.args[1], self._exponents(node))
            self.match(node.args[0], np.abs(target) ** (1 / self._value(node.args[1])))
        elif op in INVERSE_FUNCTIONS:
            wanted = INVERSE_FUNCTIONS[op](np.abs(target) if op is ops.exp else target)
            self.match(node.args[0], wanted, None if op in _UNIT_KEEPING else self._draw(_MATCHED_ARGUMENT_SPREAD))
        else:
            self.sample_scale(node)

    def match_curve(self, curve: Expr) -> None:
        """Match the working values. Any parameter that cancels out of the curve's size is drawn as well."""
        self.match(curve, self.rows.columns[WORKING][self.reference_rows])
        self.finish()

    def finish(self) -> None:
        """Give the parameters that are still open a size near 1."""
        for name in sorted(self.open):
            self._assign(name, self._draw(_UNINFORMED))

    def _exponents(self, power: Expr) -> Array:
        exponents = self._draw(_EXPONENT)
        return exponents * self.random_mask if self._known(power.args[0]) else exponents

    def _match_sum(self, node: Expr, target: Array, spread: Array) -> None:
        """The term that is solved for is one of unknown size, and an intercept if there is one."""
        *others, last = sorted(ops.terms(node), key=lambda term: (not self._implies_size(term), not term.by_row))
        for term in others:
            if self._implies_size(term):
                self.sample_scale(term)
            elif term.by_row:
                self.match(term, spread * self._draw(_TERM) * self.random_mask)
            else:
                self.match(term, spread * self._draw(_TERM) * 0.3)
        self.match(last, target - self._value(sum(others, ZERO)))

    def _match_product(self, node: Expr, target: Array, spread: Array | None) -> None:
        """The factor that is solved for is one of unknown size, if there is one."""
        powers = factors(node)
        if not powers:
            return
        *others, last = sorted(powers, key=lambda base: (not self._known(base), not self._implies_size(base)))
        rest = ONE
        for base in others:
            self.sample_scale(base)
            rest = rest * base ** powers[base]
        size = self._value(rest)
        varying = [base for base in others if base.by_row and base.has_parameters]
        is_shape = any(base.op not in SUMS or powers[base] < 0 for base in varying)
        if is_shape and self.hints.residual is not None:
            # A peak is near 0 at most reference rows, where its height would come out absurdly large.
            size = self._either(0.5, size, self._extreme(rest))
        power = powers[last]
        # Under an even power a sum, such as x - centre, takes either sign, and anything else is positive.
        positive_share = 0.5 if last.op in SUMS else 1.0
        sign = np.sign(target / size) if power % 2 else self._either(positive_share, 1.0, -1.0)
        inner_spread = spread / np.abs(size) if spread is not None and power == 1 else None
        self.match(last, sign * np.abs(target / size) ** (1 / power), inner_spread)

    def sample_scale(self, node: Expr) -> None:
        """Draw the open parameters under `node` so that it takes a plausible size."""
        if not self._has(node, self.open):
            return
        op, args = node.op, node.args
        if not self._implies_size(node) and not self._has(node, self.linear):
            self.match(node, self._draw(ORDER_ONE))
        elif op in SUMS:
            self._sample_sum(node)
        elif op in _PRODUCTS:
            for base in sorted(factors(node), key=lambda base: not self._implies_size(base)):
                self.sample_scale(base)
        elif op is ops.power:
            self.match(args[1], self._exponents(node))
            self.sample_scale(args[0])
        elif op in WAVES:
            self._sample_phase(args[0])
        elif op is ops.peak:
            self._sample_peak(*args)
        elif op is ops.where:
            # A peak comes before the condition that guards it, which would only say that it lies somewhere.
            for arg in sorted(args, key=lambda arg: arg.op is not ops.peak):
                self.sample_scale(arg)
        elif op in _SWITCHES:  # the difference comes first, so that the switch falls among the rows
            for part in (args[0] - args[1], *args):
                self.sample_scale(part)
        elif op in _UNIT_KEEPING:
            self.sample_scale(args[0])
        elif len(args) == 1 and op.rowwise:
            size = self._either(USUALLY, self._draw(_ARGUMENT), self._draw(_LARGE_ARGUMENT))
            self.match(args[0], size, self._draw(_ARGUMENT_SPREAD))
        else:
            self._sample_opaque(node)

    def _sample_sum(self, node: Expr) -> None:
        """Size the unknown terms by the known ones. A constant beside a column, as in x - c, may be a location."""
        terms = ops.terms(node)
        for term in terms:
            if self._implies_size(term) or self._has(node, self.linear):
                self.sample_scale(term)
        known = sum(filter(self._known, terms), ZERO)
        unknown = [term for term in terms if self._has(term, self.open)]
        if not unknown:
            return
        values = self._value(known)
        for term in unknown:
            subtracted = term.op is ops.negative
            wanted = np.abs(values) * self._draw(Magnitudes(0.01, 100, positive=0.5 if subtracted else 0.75))
            if term.by_row and not known.by_row:
                wanted = self._either(0.5, wanted, np.abs(values) * self._draw(_MODULATION))
            if known.by_row and not term.by_row:
                location_chance = USUALLY if subtracted else 0.4
                wanted = self._either(location_chance, -self._locations(values), wanted)
            self.match(term, wanted)

    def _sample_peak(self, value: Expr, x: Expr, centre: Expr, width: Expr) -> None:
        """A density gets a place among the values of x, and a width that is a small part of their range."""
        if self._known(x):
            values = self._value(x)
            finite = values[np.isfinite(values)]
            wanted = (np.ptp(finite) if len(finite) else 1.0) * self._draw(_PEAK_WIDTH)
            for part in ops.terms(width):
                self.match(part, wanted * self._draw(_PART_OF_WIDTH))
            self.match(centre, values + wanted * self.rng.uniform(-1, 1, self.count))
        else:
            self.sample_scale(width)
            self.sample_scale(centre)
            size = np.abs(self._value(width))
            self.match(x, self._value(centre) + size * self._draw(_TERM), size * self._draw(_ARGUMENT_SPREAD))
        for leaf in unknowns([value]):  # any shapes
            self.match(leaf, self._draw(_UNINFORMED))

    def _locations(self, column: Array) -> Array:
        """Positions among a column's values at the reference rows, and some beyond their range."""
        values = column[np.isfinite(column)]
        if not len(values):
            return np.ones(self.count)
        low, high = values.min(), values.max()
        beyond = (high - low) * self._draw(_BEYOND_RANGE)
        among = self.rng.choice(values, self.count) + (high - low) * self._draw(_NEAR_ROW)
        locations = self._either(USUALLY, among, self._either(0.5, low - beyond, high + beyond))
        if self.focused.any():
            locations = np.where(self.focused, column + (high - low) * self._draw(_NEAR_SALIENT_ROW), locations)
        return locations

    def _sample_phase(self, phase: Expr) -> None:
        """A term such as w*(t - t0) gets a likely frequency for the column t, and any other a random angle."""
        for term in ops.terms(phase):
            shifted_time = next((base for base, power in factors(term).items() if base.by_row and power == 1), None)
            if shifted_time is None or not self._has(term, self.open):
                continue
            time = sum((part for part in ops.terms(shifted_time) if not part.has_parameters), ZERO)
            if time.by_row:
                times = data_values(time, self.rows)
                # An epoch far from the data fits as well as one among them, but loses digits.
                for part in ops.terms(shifted_time):
                    if not part.by_row:
                        self.match(part, -self.rng.uniform(times.min(), times.max(), self.count))
                self.sample_scale(shifted_time)
                frequencies, self.lobes = self._frequencies(times, self._stated_band(term, shifted_time))
                sign = -1 if term.op is ops.negative else 1
                self.match(term, sign * frequencies * self._value(shifted_time))
        for term in ops.terms(phase):
            self.match(term, self.rng.uniform(-np.pi, np.pi, self.count))

    def _stated_band(self, term: Expr, time: Expr) -> FrequencyBand | None:
        """The frequencies of a term, if each parameter in them has a stated range."""
        frequency = ONE
        for base, power in factors(term).items():
            if base is not time:
                frequency = frequency * base**power
        names = [name for name in names_in(frequency) if name in self.open]
        ranges = self.hints.ranges
        if not names or ranges is None or not all(name in ranges for name in names):
            return None
        corners = np.array(list(product(*map(ranges.ends, names))))
        theta = np.tile(self.theta[0], (len(corners), 1))
        for name, values in zip(names, corners.T, strict=True):
            theta[:, self.transform.positions([name])] = values[:, None]
        values = program([frequency], self.transform.layout, "interpreter").values(theta, self.rows)
        low = np.abs(values).min() if values.min() * values.max() > 0 else 0.0
        return FrequencyBand(low, np.abs(values).max()) if low < np.abs(values).max() < np.inf else None

    def _frequencies(self, time: Array, stated: FrequencyBand | None = None) -> tuple[Array, Index]:
        return self.hints.frequencies(time, self.count, self.rng, stated) or (np.ones(self.count), self.lobes)

    def _sample_opaque(self, node: Expr) -> None:
        """The arguments of an opaque function may be anything: try each scale that the data suggest."""
        known = [arg for arg in node.args if arg.by_row and self._known(arg)]
        columns = [self._value(arg) for arg in known] or [np.ones(self.count)]
        heights = [] if self.hints.residual is None else [np.abs(self.hints.residual[self.reference_rows])]
        if WORKING in self.rows.columns:
            heights.append(self.rows.columns[WORKING][self.reference_rows])
        blind = BlindArguments(columns, heights, self.rng)
        waves = self.waves = self._wave_arguments([arg for arg in known if not arg.has_parameters])
        for arg in node.args:
            self.match(arg, blind.draw(waves))

    def _wave_arguments(self, times: list[Expr]) -> Array:
        """The residual's likely waves, each as an angular frequency, a frequency and a period."""
        if self.hints.residual is None or not times:
            return np.empty(0)
        drawn = [self._frequencies(data_values(time, self.rows)) for time in times]
        angular = np.concatenate([frequencies[lobes > 0] for frequencies, lobes in drawn])
        return np.concatenate([angular, angular / (2 * np.pi), 2 * np.pi / angular])
