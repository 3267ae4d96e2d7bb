"""NaiveBayes."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from thetahat.errors import DataError, ModelError, listing, suggestion
from thetahat.findings import Finding
from thetahat.learn import base
from thetahat.learn.base import Estimator, Floats, Indices
from thetahat.learn.conditionals import CategoricalColumn, ClassConditional, MultinomialColumns, NormalColumns, Settings
from thetahat.learn.kde import KDE
from thetahat.learn.mixed import Mixed
from thetahat.learn.refitted import Fitted, Smoothed
from thetahat.options import number_above, one_of
from thetahat.tables import make_frame
from thetahat.tables.output import indexed_like

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_EXPLAINED = 20_000_000  # rows × columns


class NaiveBayes(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A classifier that takes the columns to be independent within each class.

    `families` is one choice for all columns, or maps a column (or a tuple or range of them) to its own: "normal",
    "categorical", "multinomial", "kde", a `KDE`, or a family such as "gamma" or "binomial(10, p)". By default numbers
    are normal, other columns are categorical, and a sparse matrix is multinomial. Empty cells and unseen categories
    are marginalised.

    `alpha` is added to every count. With `method="map"` the probabilities are the mode under a Dirichlet(1 + alpha)
    prior. With "predictive" they are integrated over a Dirichlet(alpha) prior, and so are the normal columns' means
    and variances. `var_smoothing` adds that share of a column's own variance to its variance in each class.

    Fitted: `classes_`, `class_count_`, `class_prior_`, `class_log_prior_`, `families_` and `findings_`; `theta_` and
    `var_` of the normal columns; `categories_` and `category_count_` of the categorical ones; `feature_count_` and
    `feature_log_prob_` of the multinomial ones.
    """

    classes_: NDArray[Any]
    class_count_: Floats
    _parts: list[ClassConditional]

    def __init__(
        self,
        families: Any = None,
        *,
        alpha: float = 1.0,
        method: str = "map",
        var_smoothing: float = 0.0,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
    ) -> None:
        self.families = families
        self.alpha = alpha
        self.method = method
        self.var_smoothing = var_smoothing
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        counts = isinstance(self.families, str) and self.families == "multinomial"
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = counts
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_parts")

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the classes y from the rows of X, each counted `sample_weight` times."""
        if self.__sklearn_is_fitted__():
            del self._parts
        return self._learn(X, y, None, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from one more batch. The first call needs all the `classes`. A refused batch changes nothing.

        KDE and family columns keep their distinct values and are fitted again; the others keep only sums.
        """
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise ModelError("classes must be passed on the first call to partial_fit: list every class.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ModelError(f"classes is {classes!r}, but it was {self.classes_!r} at first. It cannot change.")
        return self._learn(X, y, classes, sample_weight)

    def _learn(self, X: Any, y: Any, classes: Any, sample_weight: ArrayLike | None) -> Self:
        first = not self.__sklearn_is_fitted__()
        table = self._table(X, first)
        labels = _labels(y, table.shape[0])
        weights = base.check_weights(sample_weight, table.shape[0])
        known = np.unique(labels if classes is None else classes) if first else self.classes_
        codes = _codes(labels, known)
        parts = self._new_parts(table, known) if first else [copy.copy(part) for part in self._parts]
        for part in parts:
            part.update(table, codes, weights)
        counts = np.bincount(codes, weights, len(known)).astype(np.float64)
        if not first:
            counts += self.class_count_
        self.class_prior_ = self._prior(counts)
        with np.errstate(divide="ignore"):
            self.class_log_prior_ = np.log(self.class_prior_)
        self.classes_ = known
        self.class_count_ = counts
        self._parts = parts
        self._publish()
        findings = [finding for part in parts for finding in part.findings(counts > 0)]
        if len(known) == 1:
            message = f"Every row is of class {known[0]}, so there is nothing to tell apart. Check the target."
            findings.append(Finding("too_few_data", (), message, grave=True))
        self._report(findings)
        return self

    def _table(self, X: Any, fitting: bool = False) -> Mixed:
        if not fitting:
            check_is_fitted(self)
        table = Mixed(X)
        if fitting:
            self._learn_columns(table.shape[1], table.names)
        else:
            self._check_columns(table.shape[1], table.names)
        return table

    def _new_parts(self, table: Mixed, classes: NDArray[Any]) -> list[ClassConditional]:
        one_of(self.method, "method", ("map", "predictive"))
        for option in ("alpha", "var_smoothing"):
            number_above(getattr(self, option), option, or_equal=True)
        predictive = self.method == "predictive"
        if predictive:
            number_above(self.alpha, 'With method="predictive", alpha')
        settings = Settings(tuple(map(str, classes)), float(self.alpha), predictive, float(self.var_smoothing))
        names = self._names()
        chosen = self._families(table)
        self.families_ = {name: kind for name, (kind, _) in zip(names, chosen, strict=True)}
        parts: list[ClassConditional] = []
        groups: dict[tuple[str, object], list[int]] = {}
        for j, (kind, block) in enumerate(chosen):
            if isinstance(kind, KDE) or kind == "kde":
                parts.append(Smoothed([j], [names[j]], settings, kind if isinstance(kind, KDE) else KDE()))
            elif kind in ("normal", "multinomial"):
                groups.setdefault((kind, block if kind == "multinomial" else None), []).append(j)
            elif kind == "categorical":
                parts.append(CategoricalColumn([j], [names[j]], settings))
            else:
                parts.append(Fitted([j], [names[j]], settings, kind))
        for (kind, _), columns in groups.items():
            conditional = NormalColumns if kind == "normal" else MultinomialColumns
            parts.append(conditional(columns, [names[j] for j in columns], settings))
        return parts

    def _families(self, table: Mixed) -> list[tuple[Any, int | None]]:
        """Each column's family, and a number that the columns of one tuple or range share."""
        given = self.families
        d = self.n_features_in_
        names = self._names()
        if isinstance(given, list | tuple):
            if len(given) != d:
                raise ModelError(f"families lists {len(given)} choices, but X has {d} columns. Give one for each.")
            given = dict(enumerate(given))
        elif not isinstance(given, Mapping):
            given = {} if given is None else {range(d): given}
        columns = []
        choices = []
        for block, (key, kind) in enumerate(given.items()):
            if not isinstance(kind, str | KDE):
                raise ModelError(f'A family is text, such as "gamma", or a KDE, but one is {kind!r}.')
            several = isinstance(key, tuple | range | frozenset)
            for column in key if several else [key]:
                columns.append(column)
                choices.append((kind, block if several else None))
        chosen: dict[int, tuple[Any, int | None]] = {}
        for j, choice in zip(base.positions(columns, names), choices, strict=True):
            if j in chosen:
                raise ModelError(f"families names the column {names[j]} twice. Give it one family.")
            chosen[j] = choice
        usual = table.kinds() if len(chosen) < d else []  # it may have to read every cell
        return [chosen.get(j) or (usual[j], None) for j in range(d)]

    def _prior(self, counts: Floats) -> Floats:
        if self.class_prior is None:
            return np.asarray(counts / counts.sum()) if self.fit_prior else np.full(len(counts), 1 / len(counts))
        try:
            prior = np.array(self.class_prior, dtype=np.float64)
        except (TypeError, ValueError):
            prior = np.empty(0)
        if prior.shape != counts.shape or (prior < 0).any() or not np.isclose(prior.sum(), 1):
            raise ModelError(f"class_prior must be {len(counts)} probabilities with sum 1, not {self.class_prior!r}.")
        return prior

    def _publish(self) -> None:
        """The parts' estimates, under scikit-learn's names."""
        none = np.empty((len(self.classes_), 0))
        self.theta_ = self.var_ = none
        for part in self._parts:
            if isinstance(part, NormalColumns):
                (means, variances), unit = part.moments(), np.nan_to_num(part.unit)
                with np.errstate(over="ignore"):
                    self.theta_ = part.origin + unit * means
                    self.var_ = unit * variances * unit
        labelled = [part for part in self._parts if isinstance(part, CategoricalColumn)]
        self.categories_ = [np.array(list(part.levels), dtype=object) for part in labelled]
        self.category_count_ = [part.counts for part in labelled]
        counted = [part for part in self._parts if isinstance(part, MultinomialColumns)]
        self.feature_count_ = np.hstack([none, *(part.counts for part in counted)])
        self.feature_log_prob_ = np.hstack([none, *(part.log_shares for part in counted)])

    def _joint(self, table: Mixed) -> Floats:
        """A class is ruled out by a value that it cannot have, unless no class is ruled out by fewer."""
        total, impossible = np.zeros((2, table.shape[0], len(self.classes_)))
        for term in (term for part in self._parts for term in part.totals(table)):
            impossible += np.isinf(term)
            total += np.where(np.isinf(term), 0, term)
        impossible[:, self.class_prior_ == 0] = np.inf
        return np.where(impossible > impossible.min(axis=1, keepdims=True), -np.inf, total + self.class_log_prior_)

    def predict_joint_log_proba(self, X: Any) -> Floats:
        """log P(class) + log p(row | class), shape (rows, classes), without any multinomial coefficient."""
        return self._joint(self._table(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """The log probability of each class, shape (rows, classes)."""
        return np.asarray(special.log_softmax(self.predict_joint_log_proba(X), axis=1))

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, shape (rows, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        best = self.predict_joint_log_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _explained(self, table: Mixed, label: object, against: object) -> dict[str, NDArray[Any]]:
        if len(self.classes_) < 2:
            raise ModelError("There is only one class, so there are no odds to explain.")
        joint = self._joint(table)
        rows = np.arange(table.shape[0])
        order = np.argsort(-joint, axis=1, kind="stable")

        def likeliest_but(excluded: Indices) -> Indices:
            return np.where(order[:, 0] == excluded, order[:, 1], order[:, 0])

        one = None if label is None else np.full(len(rows), self._class_position(label))
        other = None if against is None else np.full(len(rows), self._class_position(against))
        if one is None:
            one = order[:, 0] if other is None else likeliest_but(other)
        if other is None:
            other = likeliest_but(one)

        def odds(logs: Floats) -> Floats:
            top, bottom = logs[rows, one], logs[rows, other]
            return np.asarray(np.subtract(top, bottom, out=np.zeros(len(rows)), where=top != bottom))

        found: dict[str, Floats] = {}
        for name, term in (pair for part in self._parts for pair in part.terms(table)):
            found[name] = odds(term)
            if len(found) * len(rows) > _MOST_EXPLAINED:
                raise ModelError(f"An explanation holds up to {_MOST_EXPLAINED:,} cells. Explain fewer rows at a time.")
        head = {"(class)": self.classes_[one], "(against)": self.classes_[other], "(log odds)": odds(joint)}
        prior = {"(prior)": odds(np.broadcast_to(self.class_log_prior_, joint.shape))}
        return head | prior | {name: found[name] for name in self._names() if name in found} | found

    def _class_position(self, label: object) -> int:
        classes = self.classes_.tolist()
        if label not in classes:
            raise ModelError(f"There is no class {label!r}.{suggestion(str(label), map(str, classes))}")
        return int(classes.index(label))

    def explain(self, X: Any, label: object = None, against: object = None) -> Any:
        """A frame of each row's log-odds for one class against another, and the part that each column adds.

        By default the predicted class is set against the runner-up. "(prior)" and the columns sum to "(log odds)".
        """
        table = self._table(X)
        kind = "polars" if table.table is None else table.table.kind
        return indexed_like(make_frame(self._explained(table, label, against), kind), X)

    def plot(self, X: Any, label: object = None, against: object = None) -> "Figure":
        """The columns that add most to the log-odds: as bars for one row, and as a dot a row for several."""
        from thetahat.report.nonparametric_plots import plot_log_odds

        return plot_log_odds(self._explained(self._table(X), label, against), self.findings)


def _labels(y: Any, size: int) -> NDArray[Any]:
    try:
        labels: NDArray[Any] = column_or_1d(y, warn=True)
        with np.errstate(invalid="ignore"):
            check_classification_targets(labels)
    except (TypeError, ValueError) as error:
        raise DataError(f"NaiveBayes needs y as one column of classes, with none missing. {error}") from None
    if len(labels) != size:
        raise DataError(f"y has {len(labels)} values, but X has {size} rows. Give one class for each row.")
    return labels


def _codes(labels: NDArray[Any], classes: NDArray[Any]) -> Indices:
    present, places = np.unique(labels, return_inverse=True)
    known = {label: k for k, label in enumerate(classes.tolist())}
    if unknown := [str(label) for label in present.tolist() if label not in known]:
        raise DataError(f"y holds {listing(unknown)}, but the classes are {listing(map(str, classes))}.")
    return np.array([known[label] for label in present.tolist()], dtype=np.intp)[places]
