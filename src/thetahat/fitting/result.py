"""`Fit`: a thin, frozen view of an `Optimum`. Its methods call functions that live in their own files."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr
from thetahat.errors import ModelError
from thetahat.estimate.adequacy.checks import adequacy
from thetahat.estimate.adequacy.error_bars import ChiSquare, chi_square
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.partitioned import adequacy_on_sample
from thetahat.estimate.restricted import without_restriction
from thetahat.estimate.tally import Starts
from thetahat.findings import Finding, all_clear, warn_of
from thetahat.fitting.criteria import InformationCriteria
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.calibration import relative_cost
from thetahat.inference.intervals import Interval, intervals, parameter_intervals
from thetahat.inference.standard_errors import standard_errors
from thetahat.language.empty_cells import empty_cell_findings
from thetahat.language.far_columns import far_column_findings
from thetahat.language.ordering import uncounted_steps, uneven_steps
from thetahat.language.steps import uses_order
from thetahat.likelihood.targets import target_of
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array
from thetahat.numerics.bordered import fits_densely
from thetahat.plain import plain
from thetahat.result import Result
from thetahat.tables.data import Data
from thetahat.work import Workers

if TYPE_CHECKING:
    from thetahat.inference.anova import Anova
    from thetahat.inference.coefficients import CoefficientTests
    from thetahat.inference.quantities import Quantities
    from thetahat.inference.test_result import Test
    from thetahat.likelihood.predictive import LatentEstimate
    from thetahat.predict.means import Means

Inference = TypeVar("Inference", Interval, "Test", "Anova", "Means", "Quantities")

#: Printing profiles every quantity up to this many rows × quantities × parameters, and this many quantities.
_PRINT_WORK, _PRINT_COUNT = 1_000_000, 30


def _within_bounds(found: list[Interval], transform: Transform) -> list[Interval]:
    """The intervals, with those of parameters cut at their bounds."""
    bounds = {
        label: (low, high)
        for unknown in transform.parameters.values()
        for label, low, high in zip(unknown.labels, unknown.low, unknown.high, strict=True)
    }
    clipped = (np.clip(tuple(one), *bounds.get(one.target, (-math.inf, math.inf))).tolist() for one in found)
    return [replace(one, low=low, high=high) for one, (low, high) in zip(found, clipped, strict=True)]


@dataclass(frozen=True, eq=False)
class Reported:
    """What a fit reported when it was saved. Found again, a number could differ in its last digit."""

    estimate: dict[str, float]
    se: dict[str, float]
    findings: tuple[Finding, ...]
    #: These are None if the file does not hold them.
    cov: Array | None
    intervals: dict[str, Interval] | None


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """Estimates, their errors, and any doubts about them. `optimum`, `dataset` and `reported` are internal."""

    optimum: Optimum
    dataset: Data
    seed: int = 0
    reported: Reported | None = None
    #: How many independent starts were `tried`, and how many `reached` this optimum. None if no search is on record.
    starts: Starts | None = None

    @property
    def model(self) -> str:
        """The model text."""
        return self.optimum.likelihood.model.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that the model uses."""
        return self.optimum.likelihood.model.headers

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free parameters, in the order of `cov`."""
        return tuple(compress(self.optimum.likelihood.transform.labels, self.optimum.free))

    @cached_property
    def estimate(self) -> dict[str, float]:
        """Name -> value, for the parameters, fixed ones too, and the derived quantities."""
        if self.reported:
            return self.reported.estimate
        model = self.optimum.likelihood.model
        values = dict(zip(self.optimum.likelihood.transform.labels, self.optimum.parameters().tolist(), strict=True))
        derived = self.optimum.values(list(model.derived.values())).tolist() if model.derived else []
        return values | model.fixed | dict(zip(model.derived, derived, strict=True))

    @cached_property
    def se(self) -> dict[str, float]:
        """Name -> standard error from the observed information: NaN where a finding rules it out, 0 if fixed."""
        return self.reported.se if self.reported else self.standard_errors("observed")

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of the parameters in `names`."""
        matrix = self.optimum.parameter_covariance()[np.ix_(self.optimum.free, self.optimum.free)]
        if self.reported and self.reported.cov is not None:
            matrix = np.where(np.isnan(matrix), np.nan, self.reported.cov)
        matrix.flags.writeable = False
        return matrix

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, with all its constants and without the prior."""
        return self.optimum.loglik

    @property
    def n(self) -> int:
        """The number of rows used, counted with their weights."""
        return self.dataset.n

    @property
    def dropped(self) -> int:
        """The number of rows left out for an empty cell."""
        return self.dataset.dropped

    @property
    def aic(self) -> float:
        """2k - 2·loglik, where k counts the free parameters, less those that are redundant."""
        return self._criteria.aic

    @property
    def aicc(self) -> float:
        """AIC with the correction for small samples; infinite unless n > k + 1."""
        return self._criteria.aicc

    @property
    def bic(self) -> float:
        """k·log n - 2·loglik."""
        return self._criteria.bic

    @property
    def _criteria(self) -> InformationCriteria:
        return InformationCriteria.of(self.loglik, self.optimum.n_determined, self.n)

    @cached_property
    def chi_square(self) -> ChiSquare | None:
        """With known errors, as in normal(mu, err): its `statistic`, `df` and `pvalue`. Otherwise None."""
        return chi_square(self.optimum)

    @property
    def method(self) -> str:
        """The estimator, "ml", "reml" or "map", and then how any latents were integrated out."""
        estimator = "map" if self.optimum.likelihood.has_prior else "ml"
        if self.optimum.likelihood.is_restricted:
            estimator = "reml"
        integral = self.optimum.likelihood.method
        return f"{estimator} ({integral})" if integral else estimator

    @cached_property
    def latent(self) -> dict[str, LatentEstimate]:
        """Each latent, such as "u[north]" -> its conditional `estimate` and `se`. Empty if the model has none."""
        if self.optimum.likelihood.factorises:
            return {}
        from thetahat.predict.from_fit import latent_estimates
        from thetahat.predict.hidden_states import state_estimates

        return latent_estimates(self.optimum) | state_estimates(self.optimum, self.dataset)

    def memberships(self, new: object = None) -> Any:
        """A frame of each row's probability of belonging to each component of a mixture, or state of a hidden chain."""
        from thetahat.predict.memberships import memberships

        return memberships(self.optimum, self.dataset, new)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The doubts about this fit. Those about the family (misfit, outliers, ties) are looked for on first use."""
        if self.reported:
            return self.reported.findings
        of_data = self.dataset.table.findings(self.dataset.levels)
        of_data += empty_cell_findings(self.optimum.likelihood.model, self.dataset)
        if uses_order(self.optimum.likelihood.model):
            of_data += uneven_steps(self.optimum.likelihood.model.series, self.dataset)
        of_data += far_column_findings(self.optimum.likelihood.model, self.dataset.rows, self.optimum.findings)
        check = adequacy if self.optimum.likelihood.has_all_rows else adequacy_on_sample
        return self.optimum.findings + check(without_restriction(self.optimum), self.dataset) + of_data

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks that are no cause for doubt, such as which lines of the file were not data."""
        return (*self.optimum.likelihood.model.notes, *self.dataset.table.notes, *uncounted_steps(self.dataset))

    @property
    def ok(self) -> bool:
        """Whether no finding is grave."""
        return all_clear(self.optimum.findings)

    def _resampling(
        self, reps: int | None, resample: str | None, cluster: str | None, seed: int | None, workers: Workers
    ) -> Resampling:
        return Resampling(reps, resample, self.dataset.clusters(cluster), self.seed if seed is None else seed, workers)

    def _delivered(self, found: Inference) -> Inference:
        """The result for the user's kind of frame, after a warning of any findings that the fit does not have."""
        warn_of(finding for finding in found.findings if finding not in self.optimum.findings)
        return replace(found, frame=self.dataset.table.kind)

    def standard_errors(
        self,
        method: str = "observed",
        *,
        reps: int | None = None,
        resample: str | None = None,
        cluster: str | None = None,
        seed: int | None = None,
        workers: Workers = None,
    ) -> dict[str, float]:
        """Name -> standard error, by "observed" or "expected" information, "sandwich", "bootstrap" or "least_squares".

        The options are those of `interval`. If bootstrap replicates fail, a warning says how many.
        """
        resampling = self._resampling(reps, resample, cluster, seed, workers)
        errors, findings = standard_errors(self.optimum, method, resampling)
        warn_of(findings)
        return errors

    def target(self, text: str) -> Expr:
        """Internal: the graph of a reported name, or of an expression that does not vary by row."""
        likelihood = self.optimum.likelihood
        expr = target_of(likelihood, text)
        if latents := likelihood.model.latents.keys() & set(names_in(expr)):
            raise ModelError(f"{text} depends on the latent {min(latents)}, which is no parameter. See fit.latent.")
        return expr

    def interval(
        self,
        target: str,
        level: float = 0.95,
        method: str = "auto",
        side: str = "both",
        *,
        reps: int | None = None,
        resample: str | None = None,
        cluster: str | None = None,
        seed: int | None = None,
        workers: Workers = None,
    ) -> Interval:
        """A confidence interval for a parameter, a derived quantity or any expression of them.

        Args:
            target: A name, or an expression such as "quantile(y, 0.99)".
            level: The share of such intervals that should hold the truth.
            method: "wald", "profile", "calibrated", "sandwich" or "bootstrap". "auto" is calibrated below 40
                informative rows per parameter and on non-regular fits, and the profile otherwise. Under REML, fixed
                effects get Satterthwaite's t unless the method is "sandwich" or "bootstrap", and nothing is calibrated.
            side: "lower" gives a lower limit, with the upper end open, and "upper" the reverse.
            reps: The number of replicates, wherever some are drawn. By default 2,000.
            resample: What the bootstrap draws: "rows", "cluster", or "parametric" for data from the fitted model.
            cluster: The column whose groups are independent, for the bootstrap and the sandwich.
            seed: Seeds the replicates. By default the fit's own.
            workers: Threads, an executor or a Dask client, for the bootstrap.
        """
        resampling = self._resampling(reps, resample, cluster, seed, workers)
        expr = self.target(target)
        if method in ("calibrated", "bootstrap"):  # either would otherwise fall back on the profile
            self.dataset.require_all_rows(f'method="{method}"')
        found = intervals(self.optimum, {target: expr}, level, method, side, resampling)[0]
        return self._delivered(found)

    def region(self, names: Sequence[str], level: float | Sequence[float] = 0.95) -> Any:
        """A frame of the points around the joint profile-likelihood region of two names or expressions.

        It has a column for each, and level, piece and edge. The edge is "cutoff", "bound", "open" or "unknown".
        """
        from thetahat.inference.regions import joint_regions

        regions = joint_regions(self.optimum, names, level, self.target)
        warn_of(regions.findings)
        return regions.table(self.dataset.table.kind)

    @property
    def _can_profile_all(self) -> bool:
        """Whether printing has the time to profile every quantity."""
        count = len({*self.names, *self.optimum.likelihood.model.derived})
        work = self.dataset.size * count * len(self.names) * relative_cost(Estimates.of(self.optimum))
        return count <= _PRINT_COUNT and work <= _PRINT_WORK

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """The 95 % intervals that are printed. They are cruder than the default ones if those would take long."""
        if self.reported and self.reported.intervals is not None:
            return self.reported.intervals
        names = list(dict.fromkeys([*self.names, *self.optimum.likelihood.model.derived]))
        method = "auto" if self._can_profile_all else "wald"
        of_levels = {}
        if method == "wald" and self.optimum.likelihood.blocks is not None:
            of_levels = parameter_intervals(self.optimum, 0.95, self.dataset.table.kind)
        targets = {name: self.target(name) for name in names if name not in of_levels}
        found = intervals(self.optimum, targets, 0.95, method, "both", Resampling(seed=self.seed), in_passing=True)
        if method == "wald" and found:
            found = _within_bounds(found, self.optimum.likelihood.transform)
        return of_levels | {one.target: replace(one, frame=self.dataset.table.kind) for one in found}

    def test(
        self,
        null: str | Sequence[str] | Fit,
        *,
        method: str = "auto",
        reps: int | None = None,
        seed: int | None = None,
    ) -> Test:
        """A likelihood-ratio test of constraints, such as "b = 0" or "a = b; c = 1", or against a nested fit.

        `method` is "chi2", "simulation" or "asymptotic". "auto" corrects for a small sample. It simulates at a boundary
        and where a parameter vanishes under the null, and goes on by an asymptotic law beyond the simulation's reach.
        Unless `reps` is given, it skips or stops a slow simulation that could not change the verdict at a usual level.
        Under REML, constraints on fixed effects get a Wald F test.
        """
        from thetahat.inference.significance import of_constraints, of_nested

        resampling = self._resampling(reps, None, None, seed, None)
        if isinstance(null, Fit):
            found = of_nested(self.optimum, null.optimum, method, resampling)
        else:
            found = of_constraints(self.optimum, null, method, resampling)
        return self._delivered(found)

    @cached_property
    def coefficient_tests(self) -> CoefficientTests:
        """Internal: the `pvalues`, and the name of their tests."""
        from thetahat.inference.coefficients import coefficient_tests

        return coefficient_tests(self.optimum, quick=not self._can_profile_all)

    @property
    def pvalues(self) -> dict[str, float]:
        """Each coefficient of a `linear(...)` -> the printed p-value for its being 0. Empty for other models."""
        return self.coefficient_tests.pvalues

    def anova(self, method: str = "auto", *, seed: int | None = None) -> Anova:
        """Type II tests of the terms of `linear(...)`: each after all the terms that do not contain it.

        "chi2" is the plain likelihood ratio. "auto" is the F test for normal errors and for REML. Otherwise it adds
        Bartlett's correction in a very small sample, where that could change a term's verdict.
        """
        from thetahat.inference.anova import anova

        return self._delivered(anova(self.optimum, method, self.seed if seed is None else seed))

    def means(self, by: str, level: float = 0.95, *, response: str | None = None, category: object = None) -> Means:
        """The predicted mean averaged over the rows, with the column `by` set to each level. See its `contrasts`.

        Latents are averaged over their population. For a response of labels, it is the probability of a `category`.
        """
        from thetahat.predict.means import means

        return self._delivered(means(self.optimum, self.dataset, by, level, response, category))

    def ratios(self, level: float = 0.95) -> Quantities:
        """Odds or rate ratios: the exponential of each coefficient of a `linear(...)`, and of its interval."""
        from thetahat.inference.quantities import ratios

        if not self.pvalues:
            raise ModelError('ratios is for the coefficients of linear(...). For others, use fit.interval("exp(b)").')
        found = {name: self.intervals[name] if level == 0.95 else self.interval(name, level) for name in self.pvalues}
        return ratios(found, self.se, self.pvalues, self.dataset.table.kind)

    def residuals(self, kind: str = "quantile", *, response: str | None = None, seed: int | None = None) -> Array:
        """One for each fitted row, given any latents or earlier rows. `response` chooses among several.

        "quantile" residuals are standard normal if the model is right, and random for counts and censored values.
        "response" is the value less its mean, and "pearson" is that over its standard deviation.
        """
        from thetahat.predict.residuals import residuals

        self.dataset.require_all_rows("fit.residuals")
        found = residuals(self.optimum, kind, response, self.seed if seed is None else seed)
        return self.dataset.in_table_order(found)

    def goodness(self, *, reps: int | None = None, seed: int | None = None) -> Test:
        """An Anderson-Darling test of the family, with a simulated p-value that allows for the estimation."""
        from thetahat.inference.goodness import goodness

        found = goodness(self.optimum, self._resampling(reps, None, None, seed, None))
        return self._delivered(found)

    def predict(
        self,
        new: object = None,
        level: float = 0.95,
        *,
        response: str | None = None,
        of: str | None = None,
        at: object = None,
    ) -> Any:
        """A frame with a row for each of `new`, by default the fitted rows. `response` chooses among several.

        Its columns are mean, mean_low and mean_high (a band for the mean), low and high (a band for a new
        observation), noise_variance and parameter_variance.

        `of` asks for something else: any expression, in which `at` stands for each of the given values, or a name
        such as "survival", "hazard", "incidence" or "quantile" for that function of the response at them. The frame
        then has a row for each row and value, with the covariates, at, estimate, se, low and high.
        """
        from thetahat.predict.from_fit import predict

        return predict(self.optimum, self.dataset, new, level, response, self.seed, of, at)

    def log_predictive(self, new: object = None) -> Array:
        """The log density, or log probability, of each row of `new` at the estimate."""
        from thetahat.predict.from_fit import log_predictive

        return log_predictive(self.optimum, self.dataset, new)

    def scores(self) -> Array:
        """The gradient of each fitted row's log-likelihood at the estimate: rows × `names`."""
        from thetahat.predict.scores import scores

        if self.optimum.likelihood.is_restricted:
            raise ModelError('A restricted likelihood is no sum over rows, so it has no scores. Fit with method="ml".')
        found = scores(self.optimum.stepwise)
        return self.dataset.in_table_order(found.T).T if self.optimum.stepwise.likelihood.factorises else found

    def simulate(self, new: object = None, *, reps: int = 1, seed: int | None = None) -> Any:
        """A frame of data drawn from the fitted model, at the rows of `new`, by default the fitted ones."""
        from thetahat.predict.simulation import simulated_table

        return simulated_table(self.optimum, self.dataset, new, reps, self.seed if seed is None else seed)

    def invert(
        self, column: str, given: Mapping[str, object], level: float = 0.95, *, observed: bool = False
    ) -> Interval:
        """The value of `column` at which the mean response is the `given` one, with the other covariates given too.

        With `observed`, the given response is one new measurement, and the interval allows for its noise.
        """
        from thetahat.predict.inversion import invert

        return invert(self.optimum, self.dataset, column, given, level, observed, self.seed)

    def plot(self, kind: str = "auto", **options: Any) -> Any:
        """A matplotlib figure. By default the picture that suits the model."""
        from thetahat.report.fit_plots import plot_fit
        from thetahat.report.sample_plots import plot_on_sample

        draw = plot_fit if self.optimum.likelihood.has_all_rows else plot_on_sample
        return draw(self, kind, **options)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        from thetahat.report.fit_page import write_report

        write_report(self, path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, with its model and data, as JSON that `thetahat.load` reads."""
        from thetahat.report.saved_fit import save

        save(self, path)

    def _repr_html_(self) -> str:
        from thetahat.report.fit_page import notebook_html

        return notebook_html(self)

    def table(self) -> Any:
        """A frame with the columns name, estimate, se, low and high."""
        ends = [tuple(self.intervals.get(name, (value, value))) for name, value in self.estimate.items()]
        low, high = np.reshape(ends, (-1, 2)).T.copy()
        estimate, se = (np.fromiter(values.values(), float) for values in (self.estimate, self.se))
        return self.dataset.table.frame(
            {"name": list(self.estimate), "estimate": estimate, "se": se, "low": low, "high": high}
        )

    def to_dict(self, *, intervals: bool = True) -> dict[str, Any]:
        """The attributes as plain values that strict JSON can hold. Leaving out the `intervals` saves their time.

        `cov` is None if there are too many parameters for a dense matrix.
        """
        keys = "model columns names estimate se cov intervals loglik aic aicc bic chi_square n dropped method latent"
        keys += " starts notes findings ok"
        size = len(self.optimum.theta)
        wanted = (key for key in keys.split() if intervals or key != "intervals")
        return {key: plain(getattr(self, key)) if key != "cov" or fits_densely(size, size) else None for key in wanted}

    def _text(self) -> str:
        from thetahat.report.text import fit_text

        return fit_text(self)
