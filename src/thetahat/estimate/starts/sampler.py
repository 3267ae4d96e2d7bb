"""Random start values in the data's own units, by passing a wanted size down the graph.

Each candidate looks at one random row. `aim` gives an expression a wanted value there by solving for its last unknown
part. `vary` gives it a natural one: a function's argument 0.1 to 100, an exponent 0.1 to 10, a term of a sum 0.01 to
100 times its known sibling, a shift inside or just outside a column's range, a frequency up to Nyquist's.
"""

from collections.abc import Callable, Collection, Iterable

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.algebra import SUMS, factors, names_in
from thetahat.engine.graph import GATHER, ONE, PARAMETER, ZERO, Expr, Primitive
from thetahat.engine.interpreter import data_values
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.frequencies import likely_frequencies
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index

#: The column that holds the values to which a curve is being fitted.
WORKING = "#working"

#: Among more rows than this, a peak may be too narrow and faint for random draws to meet it.
_MANY = 2_000
_PRODUCTS = (ops.multiply, ops.divide, ops.negative)
_WAVES = (ops.sin, ops.cos, ops.tan)
_SWITCHES = (ops.less, ops.less_equal, ops.equal, ops.minimum, ops.maximum)
#: Functions that pass their argument's units on, and so do not say how large it is.
_UNIT_KEEPING = (ops.sqrt, ops.absolute, ops.log)
INVERSES: dict[Primitive, Callable[[Array], Array]] = {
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


def _spots(rows: Rows, residual: Array) -> Index:
    """Along each column, the middle row of the run of each length whose residuals add up to the most."""
    spots = []
    for name in sorted(rows.columns.keys() - {WORKING}):
        order = np.argsort(rows.columns[name])
        totals = np.cumsum((residual - residual.mean())[order])
        for run in 2 ** np.arange(2, int(np.log2(rows.size / 20))):
            spots.append(order[np.abs(totals[run:] - totals[:-run]).argmax() + run // 2])
    return np.array(spots, dtype=np.intp)


class StartSampler:
    """Fills in the `open` parameters of `theta` (candidates × coordinates), in place.

    `linear` ones are left for least squares. `residual`, by row, is what the drawn terms should explain: it attracts
    the rows looked at, and its spectrum suggests frequencies. The first `calm` candidates get slopes of zero.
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
        residual: Array | None = None,
        calm: int = 0,
    ) -> None:
        self.transform, self.rows, self.theta, self.rng = transform, rows, theta, rng
        self.open, self.linear, self.residual, self.count = set(open_names), set(linear), residual, len(theta)
        self.vigour = (np.arange(self.count) >= calm) * 1.0
        self.anchors = rng.integers(rows.size, size=self.count)
        if residual is not None and 0 < (total := np.sum(residual**2)) < np.inf:
            self.anchors[1::2] = rng.choice(rows.size, self.count // 2, p=residual**2 / total)
        #: Candidates that look at a spot which stands out, and put any shift close to it.
        self.focused = np.zeros(self.count, dtype=bool)
        if residual is not None and rows.size > _MANY and len(spots := _spots(rows, residual)):
            self.focused[::4] = True
            self.anchors[::4] = rng.choice(spots, self.focused.sum())
        self._at_anchors = Rows(1, {name: values[self.anchors, None] for name, values in rows.columns.items()})
        self._names: dict[Expr, frozenset[str]] = {}

    def _has(self, node: Expr, names: set[str]) -> bool:
        if node not in self._names:
            self._names[node] = frozenset(names_in(node))
        return not self._names[node].isdisjoint(names)

    def _known(self, node: Expr) -> bool:
        return not (self._has(node, self.open) or self._has(node, self.linear))

    def _value(self, node: Expr) -> Array:
        evaluate = program([node], self.transform.layout, "interpreter")
        return np.asarray(evaluate.values(self.theta, self._at_anchors, np.arange(self.count))[0, :, 0])

    def _between(self, low: float, high: float, positive: float = 1.0) -> Array:
        """Sizes spread evenly in the logarithm, of which about the share `positive` are positive."""
        return np.exp(self.rng.uniform(np.log(low), np.log(high), self.count)) * self._either(positive, 1.0, -1.0)

    def _either(self, chance: float, first: Array | float, second: Array | float) -> Array:
        return np.where(self.rng.random(self.count) < chance, first, second)

    def _sized(self, node: Expr) -> bool:
        """Whether the expression's own shape says how large its unknowns should be."""
        if self._known(node):
            return True
        if node.op in (PARAMETER, GATHER) or (node.op is ops.exp and node.args[0].op in (PARAMETER, GATHER)):
            return False
        if node.op in SUMS:
            return any(map(self._sized, ops.terms(node)))
        if node.op in _PRODUCTS:
            return all(map(self._sized, factors(node)))
        return self._sized(node.args[0]) if node.op is ops.power or node.op in _UNIT_KEEPING else True

    def _assign(self, name: str, values: Array) -> None:
        at = self.transform.positions([name])
        low, high = self.transform.low[at], self.transform.high[at]
        if not (usable := np.isfinite(values)).all():
            values = np.where(usable, values, self.rng.choice(values[usable], self.count) if usable.any() else 1.0)
        values = values[:, None]
        if (outside := (values < low) | (values > high)).any():
            anywhere = low + (high - low) * self.rng.uniform(0.02, 0.98, (self.count, 1))
            mirrored = 2 * values.clip(low, high) - values
            values = np.where(outside, np.where(np.isfinite(high - low), anywhere, mirrored), values)
        self.theta[:, at] = values
        self.open.discard(name)

    def aim(self, node: Expr, target: Array, spread: Array | None = None) -> None:
        """Draw the open parameters under `node` so that it is near `target`. Its terms may be as large as `spread`."""
        if not self._has(node, self.open):
            return
        op = node.op
        if self._has(node, self.linear):
            self.vary(node)
        elif op in (PARAMETER, GATHER):
            self._assign(node.name, target)
        elif op in SUMS:
            self._aim_sum(node, target, np.abs(target) * self._between(0.02, 2) if spread is None else spread)
        elif op in _PRODUCTS or (op is ops.power and factors(node) != {node: 1}):
            self._aim_product(node, target, spread)
        elif op is ops.power:
            self.aim(node.args[1], self._exponents(node))
            self.aim(node.args[0], np.abs(target) ** (1 / self._value(node.args[1])))
        elif op in INVERSES:
            wanted = INVERSES[op](np.abs(target) if op is ops.exp else target)
            self.aim(node.args[0], wanted, None if op in _UNIT_KEEPING else self._between(0.1, 20))
        else:
            self.vary(node)

    def aim_curve(self, curve: Expr) -> None:
        """Aim at the working values. Any parameter that cancels out of the curve's size is drawn as well."""
        self.aim(curve, self.rows.columns[WORKING][self.anchors])
        self.finish()

    def finish(self) -> None:
        """Give the parameters that are still open a size near 1."""
        for name in sorted(self.open):
            self._assign(name, self._between(0.1, 3, 0.85))

    def _exponents(self, node: Expr) -> Array:
        return self._between(0.1, 10, 0.65) * (self.vigour if self._known(node.args[0]) else 1)

    def _aim_sum(self, node: Expr, target: Array, spread: Array) -> None:
        *others, last = sorted(ops.terms(node), key=lambda term: (not self._sized(term), not term.by_row))
        for term in others:
            if self._sized(term):
                self.vary(term)
            else:
                self.aim(term, spread * self._between(0.3, 3, 0.5) * (self.vigour if term.by_row else 0.3))
        self.aim(last, target - self._value(sum(others, ZERO)))

    def _aim_product(self, node: Expr, target: Array, spread: Array | None) -> None:
        parts = factors(node)
        if not parts:
            return
        *others, last = sorted(parts, key=lambda base: (not self._known(base), not self._sized(base)))
        rest = ONE
        for base in others:
            self.vary(base)
            rest = rest * base ** parts[base]
        size, power = self._value(rest), parts[last]
        sign = np.sign(target / size) if power % 2 else self._either(0.5 if last.op in SUMS else 1.0, 1.0, -1.0)
        self.aim(
            last,
            sign * np.abs(target / size) ** (1 / power),
            None if spread is None or power != 1 else spread / np.abs(size),
        )

    def vary(self, node: Expr) -> None:
        """Draw the open parameters under `node` so that it takes a natural size."""
        if not self._has(node, self.open):
            return
        op, args = node.op, node.args
        if not self._sized(node) and not self._has(node, self.linear):
            self.aim(node, self._between(0.1, 10, 0.85))
        elif op in SUMS:
            self._vary_sum(node)
        elif op in _PRODUCTS:
            for base in sorted(factors(node), key=lambda base: not self._sized(base)):
                self.vary(base)
        elif op is ops.power:
            self.aim(args[1], self._exponents(node))
            self.vary(args[0])
        elif op in _WAVES:
            self._vary_phase(args[0])
        elif op in _SWITCHES or op is ops.where:
            for part in args if op is ops.where else (args[0] - args[1], *args):
                self.vary(part)
        elif op in _UNIT_KEEPING:
            self.vary(args[0])
        elif len(args) == 1 and op.rowwise:
            size = self._either(0.85, self._between(0.05, 50, 0.5), self._between(50, 5e3, 0.5))
            self.aim(args[0], size, self._between(0.3, 30))
        else:
            self._vary_blind(node)

    def _vary_sum(self, node: Expr) -> None:
        parts = ops.terms(node)
        for term in parts:
            if self._sized(term) or self._has(node, self.linear):
                self.vary(term)
        sibling = sum(filter(self._known, parts), ZERO)
        if not (unknown := [term for term in parts if self._has(term, self.open)]):
            return
        values = self._value(sibling)
        for term in unknown:
            wanted = np.abs(values) * self._between(0.01, 100, 0.5 if term.op is ops.negative else 0.75)
            if sibling.by_row and not term.by_row:
                wanted = self._either(0.85 if term.op is ops.negative else 0.4, -self._places(values), wanted)
            self.aim(term, wanted)

    def _places(self, own: Array) -> Array:
        """Positions among the candidates' values, and some beyond their range."""
        if not len(values := own[np.isfinite(own)]):
            return np.ones(self.count)
        low, high = values.min(), values.max()
        beyond = (high - low) * self._between(0.01, 10)
        among = self.rng.choice(values, self.count) + (high - low) * self._between(1e-3, 0.1, 0.5)
        places = self._either(0.85, among, self._either(0.5, low - beyond, high + beyond))
        if self.focused.any():
            places = np.where(self.focused, own + (high - low) * self._between(1e-4, 0.03, 0.5), places)
        return places

    def _vary_phase(self, phase: Expr) -> None:
        for term in ops.terms(phase):
            carrier = next((base for base, power in factors(term).items() if base.by_row and power == 1), None)
            time = (
                ZERO if carrier is None else sum((part for part in ops.terms(carrier) if not part.has_parameters), ZERO)
            )
            if carrier is not None and time.by_row and self._has(term, self.open):
                self.vary(carrier)
                frequencies = likely_frequencies(data_values(time, self.rows), self.residual, self.count, self.rng)
                self.aim(term, frequencies * self._value(carrier) * (-1 if term.op is ops.negative else 1))
        for term in ops.terms(phase):
            self.aim(term, self.rng.uniform(-np.pi, np.pi, self.count))

    def _vary_blind(self, node: Expr) -> None:
        """The arguments of an opaque function may be anything: try each scale that the data suggest."""
        columns = [self._value(arg) for arg in node.args if arg.by_row and self._known(arg)] or [np.ones(self.count)]
        widest = max(columns, key=np.ptp)
        heights = [np.abs(self.residual[self.anchors])] if self.residual is not None else []
        heights += [values[self.anchors] for name, values in self.rows.columns.items() if name == WORKING]
        spans = [np.full(self.count, np.ptp(x) / 5) for x in columns]
        scales = [np.ones(self.count), *heights, *(x**k for x in columns + spans for k in (1, -1))]
        pool = np.array(scales + [y / x for y in heights for x in spans])
        # A peak or a step needs a place and a width at once, which the whole pool would seldom give.
        feature = self.rng.random(self.count) < (0.3 if np.ptp(widest) else 0)
        for arg in node.args:
            chosen = pool[self.rng.integers(len(pool), size=self.count), self.rng.permutation(self.count)]
            anything = chosen * self._either(0.4, 1.0, self._between(0.1, 10, 0.85))
            place_or_width = self._either(0.5, widest, np.ptp(widest) * self._between(0.01, 0.5))
            self.aim(arg, np.where(feature, place_or_width, anything))
