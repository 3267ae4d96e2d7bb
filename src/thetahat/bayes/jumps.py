"""NUTS for a posterior with several modes, between which its trajectories do not pass.

A chain's state is a mode and a point u, which Laplace's normal at that mode maps to v. Its density is the posterior's
at v, times the mode's responsibility for v under a mixture of all the modes. So v has the posterior as its marginal,
every mode looks alike in u, and a change of mode at the same u is often accepted (Pompe, Holmes and Łatuszyński 2020).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.bayes.bridge import bridge
from thetahat.bayes.draws import Evidence
from thetahat.bayes.metric import Metric
from thetahat.bayes.modes import PosteriorMode, log_masses
from thetahat.bayes.nuts import Chains
from thetahat.bayes.target import Target
from thetahat.bayes.trajectories import MAX_DEPTH
from thetahat.bayes.weighting import StandardT, proposal_shares
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: The shape of each mode in the mixture. Long tails keep a narrow mode responsible for its own outskirts.
_KERNEL = StandardT(df=7.0)
#: The changes of mode that are proposed after each trajectory. Each costs less than a step of that.
_JUMPS = 3


class JumpingChains(Chains):
    """Chains whose metric is one of u. They start at the points `v`."""

    def __init__(self, target: Target, modes: Sequence[PosteriorMode], v: Array, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self._centres = np.array([mode.metric.centre for mode in modes])
        self._loadings = np.array([mode.metric.loadings for mode in modes])
        self._inverses = np.array([mode.metric.inverse for mode in modes])
        self._shares = proposal_shares(special.softmax(log_masses(modes)))
        self._log_heights = np.log(self._shares) - [mode.metric.log_volume for mode in modes]
        self._mode, u = self._assign(v)
        unit = Metric.of_scales(np.zeros(target.size), np.ones(target.size), np.arange(target.size))
        super().__init__(target, unit, u, rng)

    def _place(self, mode: Index, u: Array) -> Array:
        return np.asarray(self._centres[mode] + np.einsum("pi,pij->pj", u, self._loadings[mode]))

    def _log_terms(self, v: Array) -> tuple[Array, Array]:
        """Each mode's term of the mixture's density, shape (modes, points), and each point's u under each mode."""
        u = (v - self._centres[:, None]) @ self._inverses
        return self._log_heights[:, None] + _KERNEL.log_density(np.vecdot(u, u), v.shape[1]), u

    def _assign(self, v: Array) -> tuple[Index, Array]:
        """A mode for each point, drawn by the responsibilities, and the point's u under it."""
        terms, u = self._log_terms(v)
        mode = (terms + self.rng.gumbel(size=terms.shape)).argmax(axis=0)
        return mode, u[mode, np.arange(len(v))]

    def _log_responsibility(self, v: Array) -> Array:
        terms = self._log_terms(v)[0]
        return np.asarray(terms[self._mode, np.arange(len(v))] - np.logaddexp.reduce(terms, axis=0))

    def _log_ratio(self, v: Array) -> Array:
        """The log of the posterior's density over the mixture's."""
        return np.asarray(self._log_densities(v) - np.logaddexp.reduce(self._log_terms(v)[0], axis=0))

    def _draw_modes(self, count: int) -> Index:
        return self.rng.choice(len(self._shares), count, p=self._shares)

    def _metrics_of_v(self) -> Sequence[Metric]:
        of_u = self.metric
        centres, loadings = self._centres + of_u.centre @ self._loadings, of_u.loadings @ self._loadings
        return [replace(of_u, centre=centre, loadings=own) for centre, own in zip(centres, loadings, strict=True)]

    def _metric_index(self) -> Sequence[int]:
        return list(self._mode)

    def _density(self, chains: Index, x: Array) -> tuple[Array, Array]:
        mode = self._mode[chains]
        found = self.target.gradient_and_value(self._place(mode, self.metric.forward(x)))
        return self.metric.vjp(np.einsum("pij,pj->pi", self._loadings[mode], found[:, :-1])), found[:, -1]

    def position(self) -> Array:
        return self._place(self._mode, self.metric.forward(self.state.x))

    def transition(self, max_depth: int = MAX_DEPTH) -> float:
        before = self.position()
        acceptance = super().transition(max_depth)
        # The trajectory heeded the posterior alone, so a Metropolis step brings in the responsibility.
        after = self.position()
        gain = self._log_responsibility(after) - self._log_responsibility(before)
        v = np.where((gain > -self.rng.standard_exponential(len(gain)))[:, None], after, before)
        self._mode, u = self._assign(v)
        proposed = self._draw_modes(_JUMPS * len(v))
        points = np.concatenate([v, self._place(proposed, np.tile(u, (_JUMPS, 1)))])
        current, *others = self._log_ratio(points).reshape(-1, len(v))
        for mode, ratio in zip(proposed.reshape(_JUMPS, -1), others, strict=True):
            accepted = ratio - current > -self.rng.standard_exponential(len(v))
            self._mode = np.where(accepted, mode, self._mode)
            current = np.where(accepted, ratio, current)
        self._start_at(u)
        return acceptance

    def _next_positions(self, most: int) -> Array:
        self.transition()
        return self.position()[None]

    def _retuned(self, points: Array) -> Array:
        """The non-centring stays as it is, since the modes are given in its coordinates."""
        return points

    def evidence(self, v: Array) -> Evidence:
        """By a bridge from the chains' states to modes drawn by their shares and a normal u."""
        points = v.reshape(-1, self.target.size)
        pieces = list(chunks(len(points), self._loadings[0].size + self._centres.size))
        with np.errstate(all="ignore"):
            u = np.concatenate([self._assign(points[some])[1] for some in pieces])
            ratios = np.concatenate([self._log_ratio(points[some]) for some in pieces])
        own = ratios + self._log_kernel(u)

        def log_density(fresh: Array) -> Array:
            parts = [fresh[some] for some in chunks(len(fresh), self._loadings[0].size + self._centres.size)]
            found = [self._log_ratio(self._place(self._draw_modes(len(part)), part)) for part in parts]
            return np.concatenate(found) + self._log_kernel(fresh)

        return bridge(log_density, self.metric, u.reshape(v.shape), own.reshape(v.shape[:2]), self.rng)

    def _log_kernel(self, u: Array) -> Array:
        size = self.target.size
        return np.asarray(_KERNEL.log_density(np.vecdot(u, u), size) - size * np.log(2 * np.pi) / 2)
