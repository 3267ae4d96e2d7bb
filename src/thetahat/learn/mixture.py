"""GaussianMixture."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.utils.validation import check_is_fitted

from thetahat.errors import DataError
from thetahat.findings import Finding, all_clear
from thetahat.learn import base
from thetahat.learn.base import EPS, ColumnChoice, Floats, Indices, Seed, WeightedRows
from thetahat.learn.covariance import FLAT, LOG_2PI, ColumnScales, Ellipsoid, scatter, singular
from thetahat.learn.density import ParametricDensity
from thetahat.learn.mixture_em import EM
from thetahat.learn.mixture_search import Grade, MixtureOptimum, MixtureSearch
from thetahat.learn.views import pairs
from thetahat.options import number_above, one_of, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TYPES = ("full", "tied", "diag", "spherical")
_VARIANCE_FLOORS = (1e-22, 1e-4)  # limits on the whitened variance below which a component has collapsed


def has_many_ties(rows: float, n: float, d: int) -> bool:
    """Whether a collapse onto so many of `n` rows shows ties in the data. A component can collapse onto any d + 1."""
    return rows > max(3 * (d + 1), 0.05 * n)


@dataclass(frozen=True)
class _Whitening:
    """The coordinates of the search: unit spread, and none of the directions in which the data do not vary.

    A row is `centre + z @ back`, and `rest` is the floor's covariance in the directions left out.
    """

    em: EM
    metric: Floats
    centre: Floats
    back: Floats
    rest: Floats
    findings: list[Finding]

    @classmethod
    def of(cls, sample: WeightedRows, columns: ColumnScales, covariance_type: str) -> "_Whitening":
        varying = ~columns.constant
        scale = columns.scale
        dependent = np.zeros_like(varying)
        axes = np.eye(len(scale))
        variances = np.ones(len(scale))
        kept = varying.copy() if varying.any() else ~varying
        if covariance_type == "spherical":
            scale = np.full_like(scale, np.sqrt(np.mean(scale[kept] ** 2)))
            kept[:] = True
        elif covariance_type != "diag" and varying.any():
            correlation = scatter(columns.standardise(sample.rows)[:, varying], sample.weights) / sample.n
            ellipsoid = Ellipsoid.of(correlation)
            axes[np.ix_(varying, varying)] = ellipsoid.axes
            variances[varying] = ellipsoid.variances
            kept[varying] = ~ellipsoid.flat
            dependent[varying] = ellipsoid.dependent
            # Each axis is signed by a direction that no symmetry of the data shares, so rounding cannot flip it.
            direction = np.arange(1, len(scale) + 1) ** 0.5
            axes *= np.where(direction @ axes < 0, -1, 1)
        whitener = (axes / np.sqrt(variances) / scale[:, None])[:, kept]
        back = (axes * np.sqrt(variances) * scale[:, None]).T[kept]
        # A spread within the rounding error of the values is no spread.
        rounding = 4 * EPS * np.abs(sample.rows).max(axis=0) * varying @ np.abs(whitener)
        floor = float(np.clip(rounding.max() ** 2, *_VARIANCE_FLOORS))
        em = EM((sample.rows - columns.centre) @ whitener, sample.weights, covariance_type, floor)
        metric = np.diag(1 / variances[kept]).ravel() if em.matrices else em.identity
        left = (axes * scale[:, None])[:, ~kept]
        constant = columns.constant & (covariance_type != "spherical" or not varying.any())
        return cls(em, metric, columns.centre, back, FLAT * left @ left.T, singular(sample, constant, dependent))

    def restore(self, mixture: Floats) -> tuple[Floats, Floats, Floats]:
        """Weights, means and covariances (matrices or diagonals) in the data's units, ordered by the means."""
        weights, means, covariances = self.em.unpack(mixture)
        variances, axes, _ = self.em.spectrum(covariances)
        if axes is None:
            covariances = variances @ self.back**2 + np.diag(self.rest)
        else:
            roots = (axes * np.sqrt(variances)[:, None]).mT @ self.back
            covariances = roots.mT @ roots + self.rest
        means = self.centre + means @ self.back
        order = np.lexsort(means.T[::-1])
        return weights[order], means[order], covariances[order]


class GaussianMixture(ParametricDensity):
    """A mixture of multivariate normals at the best regular maximum of its likelihood.

    `n_components` is a number, or a list to choose from by BIC. `covariance_type` is "full", "tied", "diag" or
    "spherical". `n_init` is the number of starts to screen (None: up to 320, fewer for large problems). EM stops when
    the mean log-likelihood gains less than `tol`, or after `max_iter` steps.

    Fitted: `n_components_`, `weights_`, `means_`, `covariances_` and `precisions_` (shaped as in scikit-learn),
    `loglik_`, `bic_by_size_`, `converged_`, `n_iter_` and `findings_`.
    """

    def __init__(
        self,
        n_components: int | Iterable[int] = 1,
        *,
        covariance_type: str = "full",
        n_init: int | None = None,
        tol: float = 1e-8,
        max_iter: int = 3000,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows of X, each counted `sample_weight` times."""
        sizes = base.check_sizes(self.n_components, least=1)
        one_of(self.covariance_type, "covariance_type", _TYPES)
        starts = None if self.n_init is None else whole_number(self.n_init, "n_init")
        tol = number_above(self.tol, "tol")
        max_iter = whole_number(self.max_iter, "max_iter")
        sample = self._sample(X, sample_weight)
        most = max(len(sample.rows), sample.n)
        if sizes[0] > most:
            raise DataError(f"{sizes[0]} components need as many rows, but n_samples = {most:g}. Ask for fewer.")
        columns = ColumnScales.of(sample)
        whitening = _Whitening.of(sample, columns, self.covariance_type)
        self.bic_by_size_: dict[int, float] = {}
        tried: dict[int, tuple[MixtureOptimum, list[Finding]]] = {}
        for size in (size for size in sizes if size <= most):
            rng = base.generator(self.random_state)
            optimum = MixtureSearch(whitening.em, whitening.metric, size, tol, max_iter, rng).run(starts)
            tried[size] = optimum, list(self._findings(optimum, sample))
            self._adopt(whitening, optimum, sample)
            self.bic_by_size_[size] = base.bic_of(self.loglik_, self.n_parameters_, sample.n)
        # A size never wins through an unbounded likelihood.
        failed = {size: optimum.grade != Grade.REGULAR for size, (optimum, _) in tried.items()}
        chosen = min(tried, key=lambda size: (failed[size], size if failed[size] else self.bic_by_size_[size]))
        optimum, findings = tried[chosen]
        if chosen != self.n_components_:
            self._adopt(whitening, optimum, sample)
        passed_over = [size for size in sizes if size != chosen and failed.get(size, True)]
        if passed_over:
            self.bic_by_size_.update(dict.fromkeys(passed_over, np.nan))
            if all_clear(findings):
                what = f"No regular maximum was found with n_components in {passed_over}"
                findings.append(Finding("unbounded", ("n_components",), f"{what}, so BIC chose among the rest."))
        self.recorded_steps_ = columns.steps(sample.rows)
        self._report(whitening.findings + findings)
        return self

    def _adopt(self, whitening: _Whitening, optimum: MixtureOptimum, sample: WeightedRows) -> None:
        self.weights_, self.means_, covariances = whitening.restore(optimum.ranking.batch[0])
        size, d = self.means_.shape
        self._covariances = covariances
        if whitening.em.matrices:
            precisions = np.array([Ellipsoid.of(covariance).precision for covariance in covariances])
        else:
            precisions = 1 / covariances
        # For each type: the part of the covariances that scikit-learn shows, and their number of parameters.
        layouts: dict[str, tuple[Any, int]] = {
            "full": (np.s_[:], size * d * (d + 1) // 2),
            "tied": (np.s_[0], d * (d + 1) // 2),
            "diag": (np.s_[:], size * d),
            "spherical": (np.s_[:, 0], size),
        }
        part, count = layouts[self.covariance_type]
        self.covariances_ = covariances[part]
        self.precisions_ = precisions[part]
        self.n_components_ = size
        self.n_parameters_ = size * (d + 1) - 1 + count
        self.converged_ = bool(optimum.ranking.converged[0])
        self.n_iter_ = int(optimum.ranking.steps[0])
        self.loglik_ = float(sample.weights @ self._log_density(sample.rows))

    def _findings(self, optimum: MixtureOptimum, sample: WeightedRows) -> Iterable[Finding]:
        ranking = optimum.ranking
        names = ("covariances_",)
        move = 'Try fewer components, or covariance_type="tied".'
        if optimum.grade == Grade.REDUNDANT:
            what = "Two components coincide, so the data do not determine their weights."
            yield Finding("unidentified", ("weights_",), f"{what} Try fewer components.", True)
            return
        if optimum.grade == Grade.COLLAPSED:
            rows = ranking.batch[0, ranking.collapsed[0], 0].sum() * sample.n
            what = f"Every start collapsed onto rows with no spread in some direction (here {rows:.0f} of them)"
            yield Finding("unbounded", names, f"{what}: the likelihood has no maximum. {move}", True)
            return
        if optimum.grade == Grade.SPURIOUS:
            what = "In every maximum found, a component rests on a few rows that could line up by chance."
            yield Finding("too_few_data", names, f"{what} {move}", True)
        if not ranking.converged[0]:
            what = f"EM had not converged after {ranking.steps[0]} steps."
            yield Finding("not_converged", ("means_", *names), f"{what} Raise max_iter, or try fewer components.", True)
        rows = optimum.collapsed_weight * sample.n
        if has_many_ties(rows, sample.n, len(sample.names)):
            what = f"About {rows:.0f} rows are tied in some direction, and a component on them has infinite likelihood."
            yield Finding("unbounded", names, f"{what} This is the best regular maximum.")
        gaps = (ranking.loglik[0] - ranking.loglik[1:][ranking.converged[1:]]) * sample.n
        if gaps.size and gaps[0] < base.NEARLY_AS_LIKELY:
            what = f"Another maximum is only {gaps[0]:.2g} lower in log-likelihood"
            yield Finding("multimodal", ("means_", *names), f"{what}, so the data do not settle on these components.")

    def _joint(self, rows: Floats) -> Floats:
        """The log density of each row together with each component."""
        joint = np.empty((self.n_components_, len(rows)))
        for component, (mean, covariance) in enumerate(zip(self.means_, self._covariances, strict=True)):
            if covariance.ndim == 2:
                joint[component] = Ellipsoid.of(covariance).log_density(rows - mean)
            else:
                joint[component] = -((rows - mean) ** 2 @ (1 / covariance) + (np.log(covariance) + LOG_2PI).sum()) / 2
        return joint.T + np.log(self.weights_)

    def _log_density(self, rows: Floats) -> Floats:
        return np.asarray(logsumexp(self._joint(rows), axis=1))

    def _latent_nats(self, rows: Floats) -> Floats:
        memberships = log_softmax(self._joint(rows), axis=1)
        return np.asarray((np.exp(memberships) * (memberships - np.log(self.weights_))).sum(axis=1))

    def _matrices(self) -> Floats:
        covariances = self._covariances
        return covariances if covariances.ndim == 3 else covariances[..., None] * np.eye(self.n_features_in_)

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of belonging to each component."""
        return np.asarray(softmax(self._joint(self._rows(X)), axis=1))

    def predict(self, X: Any) -> Indices:
        """Each row's most probable component."""
        return np.asarray(self._joint(self._rows(X)).argmax(axis=1))

    def fit_predict(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Indices:
        """Fit, and give each row's most probable component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Floats, Indices]:
        """Random rows and their components. The seed is the estimator's own unless one is given."""
        n_samples = whole_number(n_samples, "n_samples")
        rng = self._generator(random_state)
        labels = rng.choice(self.n_components_, n_samples, p=self.weights_)
        rows = rng.standard_normal((n_samples, self.n_features_in_))
        for component, (mean, covariance) in enumerate(zip(self.means_, self._matrices(), strict=True)):
            rows[labels == component] = mean + rows[labels == component] @ Ellipsoid.of(covariance).root
        return rows, labels

    def plot(self, X: Any = None, columns: ColumnChoice | None = None) -> "Figure":
        """Each column's density and each pair's 50 % and 95 % ellipses, over the rows of X coloured by component."""
        from thetahat.report.multivariate import plot_pairs

        check_is_fitted(self)
        rows, labels = (None, None) if X is None else (self._rows(X), self.predict(X))
        view = pairs(self, columns, self.weights_, self.means_, self._matrices(), rows=rows, labels=labels)
        return plot_pairs(view)
