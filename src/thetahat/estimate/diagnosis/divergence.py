"""Optima that are no parabola: which coordinates run to a limit, which do not matter, and which rise for ever."""

from dataclasses import dataclass, field, replace

import numpy as np

from thetahat.estimate.diagnosis.regularity import is_regular_maximum, may_be_spike, nonquadratic_coordinates
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.maximise import NOISE_MULTIPLE, maximise
from thetahat.optimize.objective import rounding_noise
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.scan import ProfileScan, scan_profile
from thetahat.optimize.trust_region import first_dataset

#: Scans in which the other coordinates are maximised are costly, so only this many coordinates get them.
_MOST_PROFILED, _MOST_PROFILED_LEVELS = 10, 3
#: A smaller change of the log-likelihood, absolutely or relatively, is within the solver's own error.
_NEGLIGIBLE, _RELATIVELY_NEGLIGIBLE = 1e-5, 1e-12
#: A scan that went this many e-folds (a factor of 3.3) has left the neighbourhood of any maximum.
_FAR = 1.2
#: A rise whose last step gained less than this had all but ended.
_SPENT_GAIN = 1e-3
#: A scan whose last step gained more than this was cut short, and does not show where the rise ends.
_UNFINISHED_GAIN = 1e-2
#: A profile that changes only by rounding over this many e-folds is flat, even if it falls farther off.
_FLAT_DISTANCE, _FLAT_CHANGE = 0.1, 1e-9
#: A coordinate has run off with another if it grew by this factor; a logarithm, if it moved by one e-fold.
_RUN_OFF = 3
#: A scan that gained this much began far from any maximum, and may have passed one or been fed by the others' progress.
_LARGE_GAIN = 1.0
#: A coordinate may be 0 but for rounding if it is within this many standard errors of it, given the others.
_ROUNDED_ZERO = 1e-4
#: How often the scans start again from a higher point.
_MOST_ROUNDS = 5


@dataclass
class Divergence:
    """The best result found, and what became of each coordinate that was in doubt."""

    result: OptimizeResult
    #: Position -> the value that it tends to.
    diverging: dict[int, float] = field(default_factory=dict)
    flat: list[int] = field(default_factory=list)
    unbounded: list[int] = field(default_factory=list)
    #: The likelihood falls both ways, but not as a parabola.
    not_quadratic: list[int] = field(default_factory=list)


def detect_divergence(objective: LogLikelihood, result: OptimizeResult, logged: Mask, held: Mask) -> Divergence:
    """Scan around one result, leaving the `held` coordinates alone, and start again from any higher point."""
    for _ in range(_MOST_ROUNDS):
        free = ~held & (result.theta[0] > objective.low) & (result.theta[0] < objective.high)
        if is_regular_maximum(objective, result, first_dataset(1), free)[0]:
            return Divergence(result)
        scanner = _DivergenceScanner(objective, result, logged)
        scan = scanner.run(nonquadratic_coordinates(objective, result, free), held)
        found, converged = scanner.found, np.ones(1, dtype=bool)
        if scan.gain.max(initial=0) < scanner.tolerance:
            # Newton's method never ends on a plateau, but there is nothing left to gain.
            return replace(found, result=replace(result, converged=converged)) if found.diverging else found
        best = scan.theta[scan.gain.argmax()][None]
        spike = bool(found.unbounded) and may_be_spike(objective, best)
        if not spike and (found.unbounded or scan.gain.max() > _LARGE_GAIN):
            best = scan.shoulder[scan.gain.argmax()][None]
        elif found.diverging:
            derivatives = objective.compact_derivatives(best, first_dataset(1))
            return replace(found, result=OptimizeResult(best, *derivatives, np.zeros(1), converged))
        result = maximise(objective, best, held=held[None])
    result.converged[:] = False
    return Divergence(result)


def is_open(scan: ProfileScan, reached_bound: Mask, tolerance: float) -> Mask:
    """The scans that met no maximum: the likelihood levels off, or rises to a bound or for ever."""
    far = scan.distance >= _FAR
    never_fell = ~scan.fell & (far | reached_bound)
    # A fall after the rise had all but ended, or where the solver failed, is the work of rounding.
    spent = (scan.gain > tolerance) & (scan.last_gain < _SPENT_GAIN)
    fell_by_rounding = far & (spent | ~scan.settled)
    return (never_fell | fell_by_rounding) & ((scan.last_gain < _UNFINISHED_GAIN) | scan.endless)


def is_locally_flat(scan: ProfileScan) -> Mask:
    """The scans along which the likelihood was constant for some way."""
    return (scan.distance >= _FLAT_DISTANCE) & (np.abs(scan.last_gain) + scan.gain < _FLAT_CHANGE)


def limit_of(value: float, logged: bool, second_scan: bool) -> float:
    """Where the first or the second of a coordinate's scans would end, without bounds."""
    if logged or value == 0:
        return -np.inf if second_scan else np.inf
    return 0.0 if second_scan else float(np.copysign(np.inf, value))


def has_run_off(start: float, end: float, logged: bool) -> bool:
    """Whether a coordinate went far while another was scanned."""
    return abs(end - start) > 1 if logged else abs(end) > _RUN_OFF * abs(start)


class _DivergenceScanner:
    """Scans around one result, and records in `found` what they show."""

    def __init__(self, objective: LogLikelihood, result: OptimizeResult, logged: Mask) -> None:
        self.objective, self.logged = objective, logged
        self.found = Divergence(result)
        noise = rounding_noise(objective, result.theta, first_dataset(1))[0]
        self.tolerance = _NEGLIGIBLE + _RELATIVELY_NEGLIGIBLE * abs(result.value[0]) + NOISE_MULTIPLE * noise
        self.theta = self._with_exact_zeros(result)

    def _with_exact_zeros(self, result: OptimizeResult) -> Array:
        """A coordinate that is 0 but for rounding is scanned from 0, as no factor would move it anywhere."""
        objective, theta = self.objective, result.theta[0]
        is_tiny = np.abs(theta) * np.sqrt(np.abs(result.information_diagonal[0])) < _ROUNDED_ZERO
        is_tiny &= ~self.logged & (objective.low < 0) & (objective.high > 0)
        if objective.blocks is not None:  # these may be thousands, so they are first tried all at once
            tiny = np.flatnonzero(is_tiny)
            alone = objective.values_when_moved(theta, tiny, np.zeros(len(tiny)))
            is_tiny[tiny] = np.abs(alone - result.value[0]) < _FLAT_CHANGE
            zeroed = np.where(is_tiny, 0.0, theta)
            if abs(objective.value(zeroed[None], first_dataset(1))[0] - result.value[0]) < _FLAT_CHANGE:
                return zeroed
        for at in np.flatnonzero(is_tiny):
            zeroed = np.where(np.arange(len(theta)) == at, 0.0, theta)
            if abs(objective.value(zeroed[None], first_dataset(1))[0] - result.value[0]) < _FLAT_CHANGE:
                theta = zeroed
        return np.asarray(theta)

    def run(self, doubtful: Index, held: Mask) -> ProfileScan:
        """Move each doubtful coordinate alone, then profile those that remain in doubt. Returns the last scan."""
        found, when_moved = self.found, self.objective.values_when_moved
        scan = scan_profile(self.objective, self.theta, self.logged, doubtful, None, self.tolerance, when_moved)
        if found.result.converged[0] and scan.gain.max(initial=0) < self.tolerance:
            doubtful = np.array(self._classify(doubtful, scan, profiled=False), dtype=np.intp)
        if len(doubtful):
            moved = self._worth_profiling(doubtful)
            settled = held | np.isin(np.arange(len(held)), [*found.diverging, *found.flat])
            scan = scan_profile(self.objective, self.theta, self.logged, moved, settled, self.tolerance)
            unprofiled = doubtful[~np.isin(doubtful, moved)].tolist()
            found.not_quadratic = self._classify(moved, scan, profiled=True) + unprofiled
            self._add_followers(scan)
        if not np.isinf(list(found.diverging.values())).any():  # then an interior 0 is only a point on the way
            for at, limit in list(found.diverging.items()):
                if self.objective.low[at] < limit < self.objective.high[at]:
                    del found.diverging[at]
                    found.not_quadratic.append(at)
        return scan

    def _worth_profiling(self, doubtful: Index) -> Index:
        """Among many levels, the coordinates that they share: any levels that run off with those show as followers."""
        blocks = self.objective.blocks
        if blocks is None:
            return doubtful[:_MOST_PROFILED]
        shared = doubtful[blocks.place[doubtful] >= 0]
        return shared[:_MOST_PROFILED] if len(shared) else doubtful[:_MOST_PROFILED_LEVELS]

    def _classify(self, moved: Index, scan: ProfileScan, *, profiled: bool) -> list[int]:
        """Record the coordinates that are flat, diverging or unbounded. Returns the others."""
        low, high = self.objective.low, self.objective.high
        scanned = np.repeat(moved, 2)
        reached = scan.last[np.arange(len(scanned)), scanned if profiled else 0]
        reached_bound = (reached <= low[scanned]) | (reached >= high[scanned])
        # From here on, a row for each coordinate and a column for each direction.
        opened = is_open(scan, reached_bound, self.tolerance).reshape(-1, 2)
        locally_flat = is_locally_flat(scan).reshape(-1, 2) & profiled
        gain, endless = scan.gain.reshape(-1, 2), scan.endless.reshape(-1, 2)
        others = []
        for i, at in enumerate(moved.tolist()):
            if not opened[i].any() and not locally_flat[i].any():
                others.append(at)
            elif not opened[i].any() or (opened[i].all() and gain[i].max() < self.tolerance):
                self.found.flat.append(at)
            else:
                side = np.where(opened[i], gain[i], -np.inf).argmax()
                limit = limit_of(self.theta[at], self.logged[at], second_scan=bool(side))
                self.found.diverging[at] = float(np.clip(limit, low[at], high[at]))
                if endless[i, side]:
                    self.found.unbounded.append(at)
        return others

    def _add_followers(self, scan: ProfileScan) -> None:
        """A coordinate that ran off together with another has a limit too, even if its own scan failed."""
        opened = ~scan.fell | (scan.gain > _NEGLIGIBLE)
        if not self.found.diverging or not opened.any():
            return
        far = scan.last[np.where(opened, scan.distance + scan.gain, -1).argmax()]
        found = self.found
        for at in found.not_quadratic:
            if has_run_off(self.theta[at], far[at], self.logged[at]):
                found.diverging[at] = float(np.copysign(np.inf, far[at] - self.theta[at]))
        found.not_quadratic = [at for at in found.not_quadratic if at not in found.diverging]
