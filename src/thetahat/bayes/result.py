"""`Posterior`: a thin, frozen view of draws, and of the closed form where there is one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from thetahat.bayes.diagnostics import Mixing, mixing
from thetahat.bayes.draws import Evidence, PosteriorDraws, check_draws
from thetahat.bayes.exact import Exact
from thetahat.bayes.priors import draw_prior
from thetahat.bayes.summaries import credible_interval, probability, values_of
from thetahat.engine.graph import Expr
from thetahat.errors import FitError
from thetahat.findings import Finding, warn_of
from thetahat.inference.intervals import Interval
from thetahat.language.ordering import uneven_steps
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.targets import target_of
from thetahat.numerics.arrays import Array
from thetahat.plain import plain
from thetahat.result import Result
from thetahat.tables.data import Data


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws, their summaries, and any doubts about them.

    The mappings by name cover the parameters, the derived quantities and the latents, such as "u[north]".
    `likelihood`, `dataset`, `outcome`, `exact` and `saved_draws` are internal.
    """

    likelihood: LogLikelihood
    dataset: Data
    outcome: PosteriorDraws
    exact: Exact | None = None
    #: "flat" or "jeffreys", if it was given for the parameters that have no prior in the text.
    prior: str | None = None
    seed: int = 0
    #: The draws in the file that it was loaded from. Recomputed from the coordinates, their last digit could differ.
    saved_draws: Mapping[str, Array] = field(default_factory=dict)

    @property
    def model(self) -> str:
        """The model text."""
        return self.likelihood.model.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that the model uses."""
        return self.likelihood.model.headers

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free parameters, without the latents."""
        model = self.likelihood.model
        return tuple(
            label for unknown in model.parameters.values() for label in unknown.labels if label not in model.fixed
        )

    @property
    def n(self) -> int:
        """The number of rows used, counted with their weights."""
        return self.dataset.n

    @property
    def dropped(self) -> int:
        """The number of rows left out for an empty cell."""
        return self.dataset.dropped

    @property
    def method(self) -> str:
        """One of "exact", "laplace", "importance" and "nuts"; "none" if the posterior is improper."""
        return self.outcome.method

    @property
    def diagnostics(self) -> dict[str, float]:
        """The method's own figures: pareto_k and effective_draws, or divergences, thinning and step_size."""
        return dict(self.outcome.diagnostics)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The doubts about this posterior."""
        of_data = self.dataset.table.findings(self.dataset.levels)
        of_data += uneven_steps(self.likelihood.model.series, self.dataset)
        return tuple(dict.fromkeys(self.outcome.findings + of_data))

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks that are no cause for doubt, such as which lines of the file were not data."""
        return (*self.likelihood.model.notes, *self.dataset.table.notes)

    @property
    def theta(self) -> Array:
        """Internal: the draws in the solver's coordinates, chain after chain: shape (draws, coordinates)."""
        return self.outcome.theta.reshape(-1, self.likelihood.transform.size)

    def by_name(self, theta: Array) -> dict[str, Array]:
        """Internal: every reported quantity at each row of `theta`."""
        model, transform = self.likelihood.model, self.likelihood.transform
        with np.errstate(all="ignore"):
            values = dict(zip(transform.labels, transform.constrain(theta).T, strict=True))
        own = {label: values[label] for unknown in model.parameters.values() for label in unknown.labels}
        fixed = {name: np.full(len(theta), value) for name, value in model.fixed.items()}
        derived = {
            name: values_of(self.likelihood, expr, theta) for name, expr in model.derived.items() if name not in own
        }
        return own | fixed | derived | values | fixed

    @cached_property
    def draws(self) -> dict[str, Array]:
        """Name -> array of shape (chains, draws per chain)."""
        found = {name: x.reshape(self.outcome.theta.shape[:2]) for name, x in self.by_name(self.theta).items()}
        found.update(self.saved_draws)
        for values in found.values():
            values.flags.writeable = False
        return found

    @cached_property
    def _moments(self) -> dict[str, tuple[float, float]]:
        with np.errstate(all="ignore"):
            found = {name: (float(x.mean()), float(x.std(ddof=1))) for name, x in self.draws.items()}
        if self.exact:
            mean, variance = self.exact.elements()
            moments = zip(mean.tolist(), np.sqrt(variance).tolist(), strict=True)
            found |= zip(self.likelihood.transform.labels, moments, strict=True)
            for name, expr in self.likelihood.model.derived.items():
                if marginal := self.exact.marginal(expr):
                    found[name] = marginal.moments()[0].item(), math.sqrt(marginal.moments()[1].item())
        return found | {name: (value, 0.0) for name, value in self.likelihood.model.fixed.items()}

    @cached_property
    def mean(self) -> dict[str, float]:
        """Name -> posterior mean."""
        return {name: moments[0] for name, moments in self._moments.items()}

    @cached_property
    def sd(self) -> dict[str, float]:
        """Name -> posterior standard deviation."""
        return {name: moments[1] for name, moments in self._moments.items()}

    @cached_property
    def _mixing(self) -> Mixing:
        count = len(self.draws)
        if self.method in ("exact", "laplace"):  # the draws are independent
            return Mixing(np.ones(count), *np.full((2, count), float(len(self.theta))))
        rhat, *sizes = mixing(np.array(list(self.draws.values())))
        return Mixing(rhat, *np.minimum(sizes, self.diagnostics.get("effective_draws", math.inf)))

    @cached_property
    def rhat(self) -> dict[str, float]:
        """Name -> rank-normalised split R-hat, which is near 1 if the chains agree."""
        return dict(zip(self.draws, self._mixing.rhat.tolist(), strict=True))

    @cached_property
    def ess(self) -> dict[str, float]:
        """Name -> bulk effective sample size: how many independent draws would give the mean as precisely."""
        return dict(zip(self.draws, self._mixing.bulk.tolist(), strict=True))

    @cached_property
    def ess_tail(self) -> dict[str, float]:
        """Name -> the same for the 5 % and 95 % quantiles."""
        return dict(zip(self.draws, self._mixing.tail.tolist(), strict=True))

    def _evidence(self) -> Evidence:
        if refusal := self.outcome.evidence.refusal:
            raise FitError(f"There is no evidence: {refusal}")
        return self.outcome.evidence

    @property
    def log_evidence(self) -> float:
        """The log of the marginal likelihood. Under an improper prior it is refused with a FitError."""
        return self._evidence().value

    @property
    def log_evidence_se(self) -> float:
        """Its Monte Carlo error: 0 if exact, and for Laplace's method the distance from an importance estimate."""
        return self._evidence().se

    def target(self, text: str) -> Expr:
        """Internal: the graph of a reported name, or of an expression that does not vary by row."""
        return target_of(self.likelihood, text)

    def interval(self, target: str, level: float = 0.95, method: str = "central", side: str = "both") -> Interval:
        """A credible interval for a name or an expression: "central", with equal tails, or the "shortest"."""
        return credible_interval(self, target, level, method, side)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """The central 95 % intervals of the parameters and the derived quantities."""
        return {name: self.interval(name) for name in dict.fromkeys([*self.names, *self.likelihood.model.derived])}

    def prob(self, statement: str) -> float:
        """The posterior probability of a comparison, such as 'p["B"] > p["A"]' or "0 < b < 1"."""
        return probability(self, statement)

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
        observation), noise_variance and parameter_variance. For a new group the mean is that over all groups, and
        the spread of its latents counts as noise.

        `of` and `at` are as for `Fit.predict`. The estimate is then the posterior mean, and se the posterior sd.
        """
        from thetahat.bayes.prediction import predict

        frame = predict(self, new, level, response, of, at)
        warn_of(self.findings)
        return frame

    def log_predictive(self, new: object = None) -> Array:
        """The log of the posterior predictive density, or probability, of each row of `new` on its own."""
        from thetahat.bayes.prediction import log_predictive

        values = log_predictive(self, new)
        warn_of(self.findings)
        return values

    def pointwise(self, rows: slice = slice(None)) -> Array:
        """Internal: the unweighted log-likelihood of some fitted rows, given the latents: shape (draws, rows)."""
        from thetahat.bayes.prediction import pointwise

        return pointwise(self.likelihood, self.theta, rows)

    def prior_draws(self, draws: int = 4000, seed: int | None = None) -> dict[str, Array]:
        """Name -> independent draws from the prior. They are NaN where that is improper."""
        seed = self.seed if seed is None else seed
        draws = check_draws(draws, 1, seed, self.likelihood.transform.size)
        values = draw_prior(self.likelihood, draws, np.random.default_rng(seed))
        return self.by_name(self.likelihood.transform.unconstrain(values))

    def simulate(self, new: object = None, *, reps: int = 1, prior: bool = False, seed: int | None = None) -> Any:
        """A frame of data sets at the rows of `new`, each from its own draw of the posterior, or of the `prior`."""
        from thetahat.bayes.prediction import simulated_table

        frame = simulated_table(self, new, reps, prior, self.seed if seed is None else seed)
        warn_of(() if prior else self.findings)
        return frame

    def to_arviz(self) -> Any:
        """The draws, the data and each row's log-likelihood as ArviZ holds them. Needs the extra `arviz`."""
        from thetahat.bayes.export import to_arviz

        return to_arviz(self)

    def plot(self, kind: str = "marginals", **options: Any) -> Any:
        """A matplotlib figure: "marginals", "pairs", "traces", "bands", "levels" or "check"."""
        from thetahat.report.posterior_plots import plot_posterior

        return plot_posterior(self, kind, **options)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        from thetahat.report.posterior_page import write_report

        write_report(self, path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the draws, with the model and the data, as JSON that `thetahat.load` reads."""
        from thetahat.report.saved_posterior import save

        save(self, path)

    def table(self) -> Any:
        """A frame with the columns name, mean, sd, low, high, ess, ess_tail and rhat."""
        low, high = np.array([tuple(self.intervals.get(name) or self.interval(name)) for name in self.draws]).T
        mean, sd = np.array(list(self._moments.values())).T
        rhat, ess, ess_tail = self._mixing
        columns = {"mean": mean, "sd": sd, "low": low, "high": high, "ess": ess, "ess_tail": ess_tail, "rhat": rhat}
        return self.dataset.table.frame({"name": list(self.draws), **columns})

    def to_dict(self) -> dict[str, Any]:
        """The attributes, but for the draws, as plain values that strict JSON can hold."""
        keys = "model columns names mean sd intervals ess ess_tail rhat n dropped method prior diagnostics"
        keys += " notes findings ok"
        evidence = zip(("log_evidence", "log_evidence_se", "no_evidence"), self.outcome.evidence, strict=True)
        return dict(plain({key: getattr(self, key) for key in keys.split()} | dict(evidence)))

    def _repr_html_(self) -> str:
        from thetahat.report.posterior_page import notebook_html

        return notebook_html(self)

    def _text(self) -> str:
        from thetahat.report.posterior_text import posterior_text

        return posterior_text(self)
