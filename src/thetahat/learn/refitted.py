"""Columns' distributions within each class that are fitted afresh from the distinct values: KDEs and families."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special
from sklearn.base import clone

from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import DataError, FitWarning, ModelError, listing, suggestion
from thetahat.estimate.status import Status
from thetahat.families import FAMILIES
from thetahat.findings import Finding
from thetahat.fitting.each import fit_each
from thetahat.language.model import Model
from thetahat.language.prepare import prepare
from thetahat.learn.base import Flags, Floats, Indices, WeightedRows
from thetahat.learn.bounds import check_within, read_bounds
from thetahat.learn.conditionals import ClassConditional, Settings, lacking
from thetahat.learn.kde import KDE
from thetahat.learn.mixed import Mixed
from thetahat.work import ignore_warnings


class Refitted(ClassConditional):
    """One numeric column. A class with no values in it gets the mixture of the others."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings) -> None:
        super().__init__(columns, names, settings)
        #: The distinct pairs (class, value), how often each occurred, and the total of each class.
        self.pairs = np.empty((0, 2))
        self.weights = np.empty(0)
        self.counts = np.zeros(self.k)
        self.found: list[Finding] = []

    def update(self, X: Mixed, classes: Indices, weights: Floats) -> None:
        """Add to the tally of (class, value), and fit again."""
        values = X.numbers(self.columns)[:, 0]
        kept = ~np.isnan(values) & (weights > 0)
        if kept.any():
            self._check(np.where(kept, values, np.nan), weights)
            pairs = np.r_[self.pairs, np.column_stack([classes, values])[kept]]
            tally = WeightedRows.tally(pairs, np.r_[self.weights, weights[kept]], ())
            self.pairs, self.weights = tally.rows, tally.weights
            self.counts = np.asarray(np.bincount(self.pairs[:, 0].astype(np.intp), self.weights, self.k), float)
            with ignore_warnings(FitWarning):  # the classifier reports them
                self.found = self._refit()

    @abstractmethod
    def _check(self, values: Floats, weights: Floats) -> None:
        """Refuse values that cannot occur, while their rows are still known."""

    @abstractmethod
    def _refit(self) -> list[Finding]: ...

    @abstractmethod
    def _logs(self, values: Floats) -> Floats:
        """Log densities, shape (values, classes that have any)."""

    @property
    def _pooled_rows(self) -> float:
        """The rows' worth of the whole column that each class is mixed with."""
        return 0.0

    def terms(self, X: Mixed) -> Iterator[tuple[str, Floats]]:
        """The log density of the row's value."""
        values = X.numbers(self.columns)[:, 0]
        has = self.counts > 0
        seen = ~np.isnan(values)
        term = np.zeros((len(values), self.k))
        if seen.any() and has.any():
            own, counts = self._logs(values[seen]), self.counts[has]
            with np.errstate(divide="ignore"):
                pooled = special.logsumexp(own + np.log(counts / counts.sum()), axis=1, keepdims=True)
                pooled_share = self._pooled_rows / (counts + self._pooled_rows)
                term[seen] = pooled
                term[np.ix_(seen, has)] = np.logaddexp(own + np.log1p(-pooled_share), pooled + np.log(pooled_share))
        yield self.names[0], term

    def findings(self, present: Flags) -> Iterator[Finding]:
        """The fits' own findings, and classes that have no values."""
        yield from self.found
        if self.counts.any() and not self.counts[present].all():
            yield lacking(self.names)

    def _of_class(self, k: int, finding: Finding) -> Finding:
        message = f"{self.names[0]} in class {self.settings.classes[k]}: {finding.message}"
        return replace(finding, names=self.names, message=message)


class Smoothed(Refitted):
    """A KDE in each class. Mixing in `alpha` rows' worth of the whole column keeps a far tail from deciding alone."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings, template: KDE) -> None:
        super().__init__(columns, names, settings)
        self.low, self.high = read_bounds(template.bounds, self.names)
        self.template = clone(template).set_params(bounds=(self.low[0], self.high[0]))

    @property
    def _pooled_rows(self) -> float:
        return self.settings.alpha

    def _check(self, values: Floats, weights: Floats) -> None:
        check_within(values[:, None], self.low, self.high, self.names)

    def _refit(self) -> list[Finding]:
        classes, values = self.pairs.T

        def fitted(rows: np.ndarray | slice, **options: object) -> KDE:
            kde: KDE = clone(self.template).set_params(**options)
            return kde.fit(values[rows], sample_weight=self.weights[rows])

        self.estimates = []
        self.constant = np.ptp(values) == 0
        found: dict[str, Finding] = {}  # the first of each kind
        for k in np.flatnonzero(self.counts).tolist():
            kde = fitted(classes == k)
            if not kde.ok:
                kde = fitted(classes == k, bandwidth=fitted(slice(None)).bandwidth_)
                message = "there are too few distinct values for a bandwidth, so the whole column's is used."
                found.setdefault("too_few_data", self._of_class(k, Finding("too_few_data", (), message)))
            for finding in kde.findings:
                unnamed = replace(finding, message=finding.message.replace("x0", "it"))
                found.setdefault(finding.kind, self._of_class(k, unnamed))
            self.estimates.append(kde)
        return [] if self.constant else list(found.values())

    def _logs(self, values: Floats) -> Floats:
        if self.constant:
            return np.zeros((len(values), len(self.estimates)))
        return np.column_stack([kde.score_samples(values) for kde in self.estimates])


class Fitted(Refitted):
    """A family in each class, by maximum likelihood. Only the text and the estimates are kept, so that it pickles."""

    def __init__(self, columns: Sequence[int], names: Sequence[str], settings: Settings, family: str) -> None:
        super().__init__(columns, names, settings)
        if family.isidentifier() and family not in FAMILIES:
            choices = ["categorical", "multinomial", "kde", *FAMILIES]
            raise ModelError(f"There is no family {family} for {names[0]}.{suggestion(family, choices)}")
        self.family = FAMILIES[family].signature if family in FAMILIES else family
        # A name that no parameter can have.
        self.header = "column " + "".join(c for c in names[0] if c.isprintable() and c != "`").strip() + ":"
        self.text = f"`{self.header}` ~ {self.family}"

    def _check(self, values: Floats, weights: Floats) -> None:
        try:
            model, _ = prepare(self.text, {self.header: values, "(weights)": weights}, weights="(weights)")
        except DataError as error:
            message = str(error).replace(f"`{self.header}`", self.header).replace(self.header, self.names[0])
            raise DataError(
                message.replace("(weights)", "in sample_weight"), self.names[0], error.row, error.value
            ) from None
        if model.latents or len(model.observations) > 1 or any(p.levels for p in model.parameters.values()):
            raise ModelError(f"The family of {self.names[0]} must be one distribution, with no latents or levels.")

    def _refit(self) -> list[Finding]:
        table = {"(class)": self.pairs[:, 0], self.header: self.pairs[:, 1], "(weights)": self.weights}
        fits = fit_each(self.text, table, by="(class)", weights="(weights)")
        if failed := [int(k) for k, fit in fits.items() if fit.optimum.has(Status.BAD_DATA)]:
            reason = " ".join(finding.message for finding in fits[failed[0]].findings)
            where = listing(self.settings.classes[k] for k in failed)
            raise DataError(
                f"{self.family} cannot be fitted to {self.names[0]} in class {where}. {reason}", self.names[0]
            )
        # At a limit, such as a t's infinite df, this is a finite point that has the limit's likelihood.
        optima = [fit.optimum for fit in fits.values()]
        self.theta = np.array([optimum.likelihood.transform.constrain(optimum.theta) for optimum in optima])
        self.layout = {label: i for i, label in enumerate(optima[0].likelihood.transform.labels)}
        return [
            self._of_class(int(k), f) for k, fit in fits.items() for f in fit.findings if f.grave or f.kind == "misfit"
        ]

    def _logs(self, values: Floats) -> Floats:
        (observation,) = Model.from_text(self.text, [self.header]).observations
        density = program([observation.distribution.logpdf(observation.response)], self.layout)
        logs = density.values(self.theta, Rows(len(values), {self.header: np.ascontiguousarray(values)}))[0].T
        # An infinite density, as a gamma may have at 0, is capped so that it can be summed.
        return np.where(np.isnan(logs), -np.inf, logs.clip(max=1e300))
