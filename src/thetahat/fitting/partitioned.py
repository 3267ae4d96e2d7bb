"""`fit` on a Dask frame, and the Fit that it gives, which has no rows of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from thetahat.engine.rows import IN_MEMORY, Rows, refuse_excerpt
from thetahat.errors import ModelError
from thetahat.estimate.adequacy.checks import adequacy
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.diagnosis.impossible import why_impossible
from thetahat.estimate.partitioned import search_partitions
from thetahat.estimate.search import search
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.fitting.result import Fit
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.intervals import Interval
from thetahat.language.parameter import numbers_by_name
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.partitioned.likelihood import PartitionedSum
from thetahat.likelihood.partitioned.rows import PLACE, PartitionedRows, prepare_partitions
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array
from thetahat.optimize.maximise import maximise
from thetahat.tables import Table
from thetahat.tables.data import Data
from thetahat.work import Workers

_TABLE = Table((), 0, (), kind="pandas")


def fit_partitions(
    model: object,
    frame: Any,
    *,
    start: Mapping[str, float] | None,
    fixed: Mapping[str, float] | None,
    weights: str | None,
    functions: Mapping[str, Callable[..., object]] | None,
    method: str | None,
    prior: str | None,
    seed: int,
) -> Fit:
    """As `fit`, with its options checked. It does not warn."""
    if prior == "jeffreys" and method != "ml":
        raise ModelError(f"Jeffreys' prior is not offered on a Dask frame. Write priors in the text. {IN_MEMORY}")
    built, whole, sampling, sample = prepare_partitions(
        model, frame, seed, fixed=fixed, weights=weights, functions=functions
    )
    given, priors = numbers_by_name(start, built.parameters, "start"), method != "ml"
    likelihood: LogLikelihood
    if sample.size == whole.tally.size:  # a table so small that its sample is all of it
        likelihood = make_likelihood(built, sample, priors=priors)
        ends = search(likelihood, np.random.default_rng(seed), given)
    else:
        drawn = sample.columns[PLACE][sampling.drawn(sample)]
        weighted = whole.weighted(sample, np.isin(sample.columns[PLACE], drawn))
        note = f"The fit is to all rows. Misfit and ties are looked for in a random {len(np.unique(drawn)):,} of them."
        transformed = TransformedModel.of(built.with_notes(note), weighted, priors=priors, joint=False)
        likelihood, ends = search_partitions(PartitionedSum.of(transformed, whole, sample, drawn), seed, given)
    if not np.isfinite(ends.value).any():
        raise why_impossible(likelihood.on(likelihood.rows), _dataset_of(likelihood.rows, whole))
    tally = whole.tally
    dataset = _Remote(_TABLE, Rows(tally.size, _Elsewhere()), whole.loader.levels, None, tally.dropped, round(tally.n))
    return PartitionedFit(diagnose(likelihood, ends), dataset, seed, whole=whole)


def _dataset_of(sample: Rows, whole: PartitionedRows) -> Data:
    """Some of the rows, for a message that names them by their places in the whole table."""
    return Data(_TABLE, sample, whole.loader.levels, sample.columns[PLACE].astype(np.intp), 0)


class _Elsewhere(Mapping[str, Array]):
    """Columns that refuse to be read, so that nothing takes a sample for the data."""

    def __getitem__(self, name: str) -> NoReturn:
        refuse_excerpt("This")

    def __iter__(self) -> Iterator[str]:
        refuse_excerpt("This")

    def __len__(self) -> int:
        refuse_excerpt("This")


@dataclass(frozen=True)
class _Remote(Data):
    total: int = 0

    @property
    def n(self) -> int:
        return self.total


def _refusal(what: str) -> Any:
    def method(self: Fit, *_: object, **__: object) -> NoReturn:
        """Not offered for a Dask frame."""
        refuse_excerpt(what)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedFit(Fit):
    """A Fit to a Dask frame. Profiles and the sandwich pass over the frame again, so it must still be readable."""

    whole: PartitionedRows = field(kw_only=True)

    test, goodness, invert, scores = map(_refusal, ("fit.test", "fit.goodness", "fit.invert", "fit.scores"))
    plot, report, save = map(_refusal, ("fit.plot", "fit.report", "fit.save"))

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The doubts about this fit. Those about the family are looked for on first use, with one more pass."""
        optimum, likelihood = self.optimum, self.optimum.likelihood
        if not isinstance(likelihood, PartitionedSum):
            return optimum.findings + adequacy(optimum, _dataset_of(likelihood.rows, self.whole))
        if optimum.has(Status.GRAVE | Status.CONSTANT_RESPONSE):
            return optimum.findings
        random = likelihood.sample.take(likelihood.drawn)
        where = f" (Seen in a random {random.size:,} of the rows.)"
        shapes = [replace(f, message=f.message + where) for f in self._adequacy(random) if f.kind != "outliers"]
        # The least likely rows count once each among a sample that weighs as much as the table.
        far = [f for f in self._adequacy(likelihood.with_extremes(optimum.theta)) if f.kind == "outliers"]
        return (*optimum.findings, *shapes, *far)

    def _adequacy(self, rows: Rows) -> tuple[Finding, ...]:
        """The checks allow for estimation from the same rows, so the model is fitted to these again."""
        likelihood = self.optimum.likelihood.on(rows)
        ends = maximise(likelihood, self.optimum.theta[None])
        if not np.isfinite(ends.value[0]):
            return ()
        refit = diagnose(likelihood, ends)
        # A rare level may be separated in the sample alone, which says nothing against checking the other rows.
        status = refit.status & ~int(Status.SEPARATED | Status.UNIDENTIFIED)
        return adequacy(replace(refit, status=status), _dataset_of(rows, self.whole))

    def _resampling(
        self, reps: int | None, resample: str | None, cluster: str | None, seed: int | None, workers: Workers
    ) -> Resampling:
        for name, value in {"reps": reps, "resample": resample, "cluster": cluster}.items():
            if value is not None:
                refuse_excerpt(f"The option {name}")
        return super()._resampling(None, None, None, seed, workers)

    def standard_errors(self, method: str = "observed", **options: Any) -> dict[str, float]:
        """Name -> standard error, by the "observed" information or the "sandwich"."""
        if method in ("expected", "bootstrap", "least_squares"):
            refuse_excerpt(f'method="{method}"')
        return super().standard_errors(method, **options)

    def interval(
        self, target: str, level: float = 0.95, method: str = "auto", side: str = "both", **options: Any
    ) -> Interval:
        """As for any Fit, by the methods "auto", "profile", "wald" and "sandwich"."""
        if method in ("bootstrap", "calibrated"):
            refuse_excerpt(f'method="{method}"')
        return super().interval(target, level, method, side, **options)

    def predict(self, new: object = None, level: float = 0.95, *, response: str | None = None) -> Any:
        """As for any Fit, at new rows that are in memory."""
        return super().predict(_given(new, "predict"), level, response=response)

    def log_predictive(self, new: object = None) -> Array:
        """As for any Fit, at new rows that are in memory."""
        return super().log_predictive(_given(new, "log_predictive"))

    def memberships(self, new: object = None) -> Any:
        """As for any Fit, at new rows that are in memory."""
        return super().memberships(_given(new, "memberships"))

    def simulate(self, new: object = None, *, reps: int = 1, seed: int | None = None) -> Any:
        """As for any Fit, at new rows that are in memory."""
        return super().simulate(_given(new, "simulate"), reps=reps, seed=seed)

    def _repr_html_(self) -> Any:
        return None  # a notebook then shows the text, without a picture of the data


def _given(new: object, method: str) -> object:
    if new is None:
        refuse_excerpt(f"Without new rows, fit.{method}")
    return new
