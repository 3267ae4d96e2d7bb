"""One model's score under a criterion. Lower is better, and all but code lengths are on the scale of -2·loglik."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError, FitError, ModelError, listing, suggestion
from thetahat.estimate.refit import refit
from thetahat.findings import Finding, all_clear
from thetahat.fitting.fit import fit_prepared
from thetahat.fitting.result import Fit
from thetahat.language.model import Model
from thetahat.resolution import CodeLength
from thetahat.selection.candidates import Candidate
from thetahat.selection.code_length import code_length
from thetahat.selection.folds import Folds
from thetahat.selection.series_folds import on_own_rows
from thetahat.selection.validation import Losses, leakage, validate
from thetahat.tables.data import Data

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

CRITERIA = ("aic", "aicc", "bic", "mdl", "cv", "holdout", "loo", "evidence")
BAYESIAN = ("loo", "evidence")


def check_criterion(criterion: object, choices: tuple[str, ...]) -> str:
    """The criterion's name in lower case."""
    if not isinstance(criterion, str) or criterion.lower() not in choices:
        hint = suggestion(str(criterion), choices)
        guess = hint if hint.endswith("?") else ""
        raise ModelError(f"The criterion is one of {listing(choices)}, not {criterion!r}.{guess}")
    return criterion.lower()


@dataclass(frozen=True, eq=False)
class Entry:
    """A model in a comparison. One that could not be fitted has no result, and its finding says why."""

    name: Hashable
    text: str
    result: Fit | Posterior | None = None
    score: float = math.nan
    #: What fitting and scoring found.
    findings: tuple[Finding, ...] = ()
    parameters: float = math.nan
    #: The Monte Carlo error of an evidence score.
    error: float = math.nan
    losses: Losses | None = None
    bits: CodeLength | None = None

    @property
    def eligible(self) -> bool:
        """Whether it may win."""
        return math.isfinite(self.score) and all_clear(self.findings)

    @property
    def fault(self) -> str:
        """In a word, why it is not eligible."""
        return next((finding.kind for finding in self.findings if finding.grave), "no finite score")

    def noting(self, *findings: Finding) -> Entry:
        """The entry with more findings."""
        return replace(self, findings=(*self.findings, *findings))


def failed(candidate: Candidate, error: DataError | FitError) -> Entry:
    """The entry of a model that the data rule out."""
    return Entry(
        candidate.name, candidate.text, findings=(Finding("bad_data", (), " ".join(str(error).split()), True),)
    )


@dataclass(frozen=True)
class Scorer:
    """Fits a model and scores it."""

    criterion: str
    seed: int = 0
    folds: Folds | None = None
    method: str | None = None
    prior: str | None = None
    draws: int = 4000
    #: Whether to look for misfit, outliers and ties in each fit. A ranking tests its leaders instead.
    thorough: bool = True
    search: str = "auto"

    def __call__(self, task: tuple[Candidate, Model, Data]) -> Entry:
        candidate, model, dataset = task
        if self.criterion in BAYESIAN:
            return self._by_posterior(candidate, model, dataset)
        try:
            fit = fit_prepared(model, dataset, method=self.method, prior=self.prior, seed=self.seed, search=self.search)
        except (DataError, FitError) as error:
            return failed(candidate, error)
        findings = fit.findings if self.thorough else fit.optimum.findings
        entry = Entry(candidate.name, model.text, fit, math.nan, findings, fit.optimum.n_determined)
        if not math.isfinite(fit.loglik):
            return entry
        if self.folds is not None:
            return self._by_folds(entry, fit, self.folds) if all_clear(entry.findings) else entry
        if fit.optimum.likelihood.has_prior:
            message = (
                f"{self.criterion.upper()} charges in full for parameters that a prior holds back. "
                'The criteria "evidence", "loo" and "cv" allow for priors.'
            )
            entry = entry.noting(Finding("penalised", (), message))
        if self.criterion == "mdl":
            bits = code_length(fit)
            return replace(entry, score=bits.total, bits=bits)
        score = getattr(fit, self.criterion)
        if math.isinf(score):
            message = f"AICc needs more than {entry.parameters + 1:g} rows for this model, and there are {fit.n}."
            entry = entry.noting(Finding("too_few_data", fit.names, message, grave=True))
        return replace(entry, score=score)

    def _by_folds(self, entry: Entry, fit: Fit, folds: Folds) -> Entry:
        likelihood, theta = fit.optimum.likelihood, fit.optimum.theta
        folds = on_own_rows(folds, likelihood.model, fit.dataset)
        findings = leakage(likelihood.unrestricted, theta, fit.optimum.free, folds)
        if findings:
            return entry.noting(*findings)
        (validation,) = validate(likelihood.unrestricted, folds, lambda rows: refit(likelihood.on(rows), theta).theta)
        losses = validation.losses
        if not math.isfinite(losses.total):
            message = "Fitted without them, the model calls some held-out rows impossible."
            return replace(entry, score=math.inf).noting(Finding("misfit", (), message, grave=True))
        return replace(entry, score=2 * losses.total, losses=losses)

    def _by_posterior(self, candidate: Candidate, model: Model, dataset: Data) -> Entry:
        from thetahat.bayes.posterior import posterior_prepared
        from thetahat.selection.leave_one_out import leave_one_out

        def sample(data: Data) -> Posterior:
            method = self.method or "auto"
            return posterior_prepared(
                model, data, prior=self.prior, method=method, draws=self.draws, seed=self.seed, search=self.search
            )

        try:
            posterior = sample(dataset)
        except ModelError as error:
            raise ModelError(f"In the model {candidate.name}: {error.message}") from None
        except (DataError, FitError) as error:
            return failed(candidate, error)
        likelihood = posterior.likelihood
        count = np.count_nonzero(likelihood.free[likelihood.transform.positions(model.parameters)])
        entry = Entry(candidate.name, model.text, posterior, math.nan, posterior.findings, int(count))
        if not posterior.ok:
            return entry
        if self.criterion == "loo":
            losses, findings = leave_one_out(posterior, sample)
            return replace(entry, score=2 * losses.total, losses=losses).noting(*findings)
        value, se, refusal = posterior.outcome.evidence
        if refusal:
            raise FitError(f"The model {candidate.name} has no evidence: {refusal}")
        return replace(entry, score=-2 * value, error=2 * se)
