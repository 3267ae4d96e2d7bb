"""The columns on which a response depends: their names and typical values, and rows at which to draw it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr, column, column_names
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.language.joins import recoded
from thetahat.language.new_rows import covariates, new_rows
from thetahat.language.steps import uses_order
from thetahat.numerics.arrays import Array, Mask
from thetahat.predict.views.empirical import is_multiplicative
from thetahat.predict.views.processes import point_columns
from thetahat.predict.views.scales import AxisScale, Spacing, entering_scale
from thetahat.tables.data import Data, codes_of, header_of

_POINTS = 240

#: The value of each column, by its key: one number, or one for each point of a curve.
Setting = Mapping[str, float | Array]


class ResponseColumns:
    """A column is known by its key in the rows, which for labels is `codes_of` its header."""

    def __init__(
        self, optimum: Optimum, dataset: Data, which: int, seed: int, exprs: Sequence[Expr] | None = None
    ) -> None:
        """`exprs` replace those of the response's distribution."""
        self.optimum, self.which, self.seed = optimum, which, seed
        likelihood = optimum.likelihood
        model = likelihood.model
        self.factor = likelihood.observations[which]
        #: The rows of the response's own table, if there are several.
        self.rows = self.factor.own(likelihood.rows)
        self.dataset = dataset.only(self.factor.describes(dataset.rows))
        self.label = self.factor.label
        fixed = {header for name in model.parameters for header in model.index_columns.get(name, ())}
        fixed.update(model.factor_columns)
        #: For each column that indexes only latents, a level that was not fitted. Those of one latent all differ.
        self.new_groups = {
            codes_of(header): float(len(dataset.levels[header]) + k)
            for name in model.latents
            if name not in model.smooth_latents
            for k, header in enumerate(model.index_columns[name])
            if header not in fixed and not likelihood.factorises
        }
        self._exprs = covariates([self.factor.marginal]) if exprs is None else exprs
        self._used = [key for key in column_names(self._exprs) if key not in self.new_groups]
        read = names_in(*self.factor.expressions)
        #: The columns that place the points of the Gaussian processes that it reads.
        self.point_columns = [key for name in model.processes if name in read for key in point_columns(model, name)]
        self._used = list(dict.fromkeys([*self.point_columns, *self._used]))
        #: The columns along which there is something to draw.
        self.covariates = [key for key in self._used if np.ptp(self.rows.columns[key]) > 0]
        if uses_order(model):  # a row's distribution rests on the rows before it, so no column can be varied alone
            self.covariates = []

    def parts(self, key: str) -> list[str]:
        """The columns that a joined column is made of, or else the column itself."""
        join = self.optimum.likelihood.model.joins.get(header_of(key))
        return [codes_of(header) for header in join.headers] if join else [key]

    @property
    def used(self) -> list[str]:
        """The table's columns that the response's distribution reads, but for those that index only latents."""
        return list(dict.fromkeys(part for key in self._used for part in self.parts(key)))

    def column_of(self, name: object, among: Sequence[str] | None = None) -> str:
        """The key of a covariate that the user names."""
        among = self._used if among is None else among
        header = self.optimum.likelihood.model.columns.get(str(name), str(name))
        if not (found := [key for key in (header, codes_of(header)) if key in among]):
            raise ModelError(
                f"{name} is not a covariate of {self.factor.label}.{suggestion(header, map(self.name, among))}"
            )
        return found[0]

    def levels(self, key: str) -> tuple[str, ...] | None:
        """The labels, if the key is that of a column of labels."""
        return next((labels for header, labels in self.dataset.levels.items() if codes_of(header) == key), None)

    def places(self, key: str, values: Array) -> Array:
        """Where values of a column lie along an axis. Labels lie at 0, 1, ..., in an ordered categorical's order."""
        if self.levels(key) is None:
            return values
        return self.dataset.ranks(header_of(key))[values.astype(np.intp)].astype(float)

    def distinct(self, key: str, among: Mask | None = None) -> Array:
        """The values of a column, on all the rows or on some, in the order of their `places`."""
        values = np.unique(self.rows.columns[key] if among is None else self.rows.columns[key][among])
        return values[np.argsort(self.places(key, values))]

    @property
    def drawn(self) -> Sequence[Expr]:
        """The expressions that shape what is drawn."""
        return self._exprs

    def scale(self, key: str) -> AxisScale:
        """A column's axis: that of its logarithm or reciprocal if it enters so, or logarithmic if it is skewed."""
        if self.is_discrete(key):
            return AxisScale()
        values = self.rows.columns[key]
        scale = entering_scale(self.drawn, key, values)
        return AxisScale(Spacing.LOGARITHMIC) if scale == AxisScale() and is_multiplicative(values) else scale

    def name(self, key: str) -> str:
        """A key as the user knows the column."""
        return key if self.levels(key) is None else header_of(key)

    def by_detail(self, keys: Sequence[str]) -> list[str]:
        """The columns, with the best for an x axis first: numbers before labels, and many values before few."""

        def rank(key: str) -> tuple[bool, int]:
            return self.is_discrete(key), -len(np.unique(self.rows.columns[key]))

        return sorted(keys, key=rank)

    def is_discrete(self, key: str) -> bool:
        """Whether a column holds labels, or is an indicator with nothing between its two values."""
        values = np.unique(self.rows.columns[key])
        return self.levels(key) is not None or bool(len(values) == 2 and np.ptp(values) == 1)

    def typical(self, among: Mask | None = None) -> dict[str, float]:
        """Each column's median or commonest label, on all the rows or on some."""
        rows = self.rows if among is None else self.rows.take(among)
        found = {}
        for key, values in rows.columns.items():
            if self.levels(key) is None:
                found[key] = float(np.quantile(values, 0.5, weights=rows.frequencies, method="inverted_cdf"))
            else:
                found[key] = float(np.bincount(values.astype(np.intp), rows.frequencies).argmax())
        return found

    def given(self, at: Mapping[str, object] | None) -> dict[str, float]:
        """The user's values for covariates, by key."""
        if at is not None and not isinstance(at, Mapping):
            raise ModelError(f"at maps covariates to values, not a {type(at).__name__}.")
        found = {}
        for name, value in (at or {}).items():
            key = self.column_of(name, self.used)
            given = new_rows(self.optimum.likelihood.model, self.dataset, {self.name(key): value}, [column(key)]).rows
            if given.size != 1:
                raise ModelError(f"at holds one value for {name}.")
            found[key] = float(given.columns[key][0])
        return found

    def settings(self, at: Mapping[str, object] | None) -> dict[str, float]:
        """The value at which each column is held: the given one, else the typical one; and a new group."""
        given = self.given(at)
        held = self.typical() | self.new_groups | given
        for key in self._used:
            if key not in given and not given.keys().isdisjoint(self.parts(key)):
                held[key] = float(self._joined(key, {name: np.array([value]) for name, value in held.items()})[0])
                if np.isnan(held[key]):
                    cell = ", ".join(self.setting_text(part, held[part]) for part in self.parts(key))
                    raise ModelError(f"No row has {cell}, so the model has no value there. Give other values in at.")
        return held

    def _joined(self, key: str, columns: Mapping[str, Array]) -> Array:
        """A joined column's codes, from those of its parts. They are NaN for a combination that no row has."""
        header, levels = header_of(key), self.dataset.levels
        return recoded(self.optimum.likelihood.model.joins[header].labels(columns, levels), levels[header])

    def join(self, columns: dict[str, Array]) -> Mask:
        """Set the joined columns from their parts. It gives the rows whose combination some fitted row has."""
        known = np.ones(len(next(iter(columns.values()))), dtype=bool)
        for key in self._used:
            if self.parts(key) != [key]:
                codes = self._joined(key, columns)
                known &= ~np.isnan(codes)
                columns[key] = np.nan_to_num(codes)
        return known

    def grid(self, x: str, among: Mask | None = None) -> Array:
        """The values of a covariate at which to draw. They span those on all the rows, or on some."""
        own = self.distinct(x, among)
        if self.is_discrete(x) or len(own) < 2:
            return own
        scale, count = self.scale(x), int(np.clip(2 * len(own), _POINTS, 1_000))
        if scale.spacing is Spacing.LINEAR or own[0] + scale.shift > 0:
            return scale.grid(own[0], own[-1], count)
        return np.append(np.linspace(0, own[1], 20, endpoint=False), scale.grid(own[1], own[-1], count - 20))

    def value_text(self, key: str, value: float) -> str:
        """A value as the table has it."""
        labels = self.levels(key)
        return labels[int(value)] if labels else format(value, "g")

    def setting_text(self, key: str, value: float) -> str:
        """A covariate at one value, such as dose = 2."""
        return f"{self.name(key)} = {self.value_text(key, value)}"


class CovariateView(ResponseColumns, ABC):
    """A response that is drawn along its covariates."""

    @abstractmethod
    def centres(self, rows: Rows, level: float) -> Array:
        """What is drawn of the response, with the ends of its band: shape (outcomes, 3, rows)."""

    def centres_along(self, x: Sequence[str], settings: Sequence[Setting], level: float) -> list[Array]:
        """`centres` for each setting, whose column `x` is an array. They are found together, which is far quicker.

        A point is NaN if it needs a combination of labels that has no parameter.
        """
        if needs_all_rows(self.factor.expressions):
            raise FitError(f'{self.label} depends on the other rows, so no column can be held. Plot "curve".')
        sizes = [np.size(setting[key]) for key, setting in zip(x, settings, strict=True)]
        columns = {
            key: np.concatenate([np.full(size, each[key]) for each, size in zip(settings, sizes, strict=True)])
            for key in self.rows.columns
        }
        known = self.join(columns)
        found = np.where(known, self.centres(Rows(len(known), columns), level), np.nan)
        return np.split(found, np.cumsum(sizes)[:-1], axis=2)
