"""Intervals and predictions that mix the models by their weights.

Each end is where the weighted mean of the models' tail areas has its nominal value (Fletcher and Turek 2011). For
posteriors that is a quantile of their mixture. A model's tail areas are read from its own intervals at a few levels.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
from scipy import special

from thetahat.errors import FitWarning, ModelError
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.inference.intervals import Interval, check_request
from thetahat.language.syntax import Node, parse
from thetahat.numerics.arrays import Array, Mask
from thetahat.options import check_level

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

    Member = tuple[Hashable, Fit | Posterior, float]

#: The levels at which each model is asked, as multiples of the wanted level's normal score.
_REACHES = np.array([0.2, 0.6, 1.0, 1.6])
#: A model whose weight is less than this share of one tail's area is left out of the ends.
_SLIGHT = 0.01
_NEGLIGIBLE = 1e-9
_BISECTIONS = 70


def _ladder(tail: float, count: int) -> tuple[Array, list[float]]:
    """Ascending normal scores, and the two-sided levels whose ends have them. One model needs only its own ends."""
    own = abs(float(special.ndtri(tail))) or 1.0
    scores = np.array([own]) if count == 1 else np.unique(np.minimum(own * _REACHES, max(own, 5.0)))
    return np.concatenate([-scores[::-1], scores]), special.erf(scores / np.sqrt(2)).tolist()


def _scores_at(x: Array, knots: Array, scores: Array) -> Array:
    """The normal score of x (rows,), linear between the knots (models, knots, rows) and beyond them."""
    at = np.clip((knots <= x).sum(axis=1, keepdims=True), 1, len(scores) - 1)
    left, right = (np.take_along_axis(knots, side, 1) for side in (at - 1, at))
    share = np.where(np.isinf(left), 1.0, (x - left) / (right - left))
    share = np.where(left == right, np.where(x >= left, np.inf, -np.inf), share)
    return np.asarray((scores[at - 1] + share * (scores[at] - scores[at - 1]))[:, 0])


def mixed_quantile(knots: Array, scores: Array, weights: Array, p: float) -> Array:
    """By row, the p-quantile of a mixture of distributions, each known by its quantiles at the normal `scores`."""
    with np.errstate(all="ignore"):
        own = knots[:, np.abs(scores - special.ndtri(p)).argmin()]
        if len(knots) == 1:
            return np.asarray(own[0])
        finite = np.isfinite(knots)
        low, high = knots.min((0, 1), where=finite, initial=np.inf), knots.max((0, 1), where=finite, initial=-np.inf)
        low, high = np.fmin(low, own.min(axis=0)), np.fmax(high, own.max(axis=0))
        span = knots.max((0, 1), where=finite, initial=0) - knots.min((0, 1), where=finite, initial=0)
        below, above = np.where(np.isinf(low), -2 * span, low), np.where(np.isinf(high), 2 * span, high)

        def reaches(x: Array) -> Mask:
            return np.asarray(weights @ special.ndtr(_scores_at(x, knots, scores)) >= p * weights.sum())

        at_low, at_high = reaches(below), ~reaches(above)
        for _ in range(_BISECTIONS):
            middle = below / 2 + above / 2
            reached = reaches(middle)
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        found = np.where(at_low, low, np.where(at_high, high, above))
        return np.where(np.isnan(own).any(axis=0), np.nan, found)


def _knots(ends: Sequence[Any]) -> Array:
    """(low, high) at ascending levels as ascending knots. An outermost end that is unknown continues the others."""
    sides = np.array(ends, dtype=float)
    if len(sides) == len(_REACHES):
        with np.errstate(invalid="ignore"):
            onward = sides[-2] + (sides[-2] - sides[-3]) * np.diff(_REACHES)[-1] / np.diff(_REACHES)[-2]
        sides[-1] = np.where(np.isnan(sides[-1]), np.where(np.isinf(sides[-2]), sides[-2], onward), sides[-1])
    knots = np.concatenate([np.minimum.accumulate(sides[:, 0])[::-1], np.maximum.accumulate(sides[:, 1])])
    return knots.reshape(len(knots), -1)


def _without(target: str, unused: set[str]) -> str:
    """The target without the values that it gives to other models' covariates: mean(y) for mean(y, x=1)."""
    if not (unused and isinstance(target, str) and "=" in target) or len(statements := parse(target)) != 1:
        return target

    def pruned(node: Node) -> Node:
        kept = (child for child in node.children if child.kind != "assign" or child.children[0].text not in unused)
        return replace(node, children=tuple(map(pruned, kept)))

    return str(pruned(statements[0]))


def averaged_interval(members: Sequence[Member], target: str, level: float, side: str) -> Interval:
    """What `Choice.interval` returns."""
    check_request(level, "auto", side)
    tail = (1 - level) / 2 if side == "both" else 1 - level
    columns = {name for _, result, _ in members for name in result.columns}
    members = [member for member in members if member[2] >= min(_SLIGHT * tail, members[0][2])]
    targets = {name: _without(target, columns - set(result.columns)) for name, result, _ in members}
    for name, result, _ in members:
        try:
            result.target(targets[name])
        except ModelError as error:
            raise ModelError(
                f"The model {name} cannot give {target}: {error.message}\nAn average needs a quantity that every model "
                "has, such as mean(y, x=1) or quantile(y, 0.99). Define it in those that lack it: b = 0."
            ) from None
    weights, (scores, levels) = np.array([weight for *_, weight in members]), _ladder(tail, len(members))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # what matters at the wanted level is passed on below
        found = [[result.interval(targets[name], each) for each in levels] for name, result, _ in members]
    wanted = int(np.abs(np.array(levels) - abs(1 - 2 * tail)).argmin())
    knots = np.array([_knots([tuple(interval) for interval in own]) for own in found])
    low = -np.inf if side == "upper" else mixed_quantile(knots, scores, weights, tail).item()
    high = np.inf if side == "lower" else mixed_quantile(knots, scores, weights, 1 - tail).item()
    with np.errstate(invalid="ignore"):
        estimate = float(weights @ [own[0].estimate for own in found] / weights.sum())
    findings = [
        replace(finding, message=f"In the model {name}: {finding.message}")
        for (name, *_), own in zip(members, found, strict=True)
        for finding in own[wanted].findings
    ]
    warn_of(findings)
    return Interval(target, estimate, low, high, level, "averaged", tuple(findings))


def _columns(result: Fit | Posterior, new: object, level: float, response: str | None) -> tuple[dict[str, Array], Any]:
    frame = nw.from_native(result.predict(new, level, response=response), eager_only=True)
    return {name: np.asarray(frame[name].to_numpy(), dtype=float) for name in frame.columns}, frame.implementation


def averaged_prediction(members: Sequence[Member], new: object, level: float, response: str | None) -> Any:
    """What `Choice.predict` returns."""
    check_level(level)
    tail, members = (1 - level) / 2, [member for member in members if member[2] > _NEGLIGIBLE]
    weights = np.array([weight for *_, weight in members])
    count = max(1, int(np.count_nonzero(weights >= _SLIGHT * tail)))
    (scores, levels), (first, library) = _ladder(tail, count), _columns(members[0][1], new, level, response)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # a model that has nothing to say of a row makes it NaN
        own = [first, *(_columns(result, new, level, response)[0] for _, result, _ in members[1:])]
        ladders = [
            [frame if abs(each - level) < 1e-9 else _columns(result, new, each, response)[0] for each in levels]
            for frame, (_, result, _) in zip(own, members[:count], strict=False)
        ]
    if any(frame.keys() != first.keys() for frame in own):
        raise ModelError("Some models predict categories and others numbers, so they cannot be averaged.")

    def mean(values: Array) -> Array:
        used = np.isfinite(values) | (np.arange(len(values)) < count)[:, None]
        return np.asarray(weights @ np.where(used, values, 0.0) / (weights @ used))

    with np.errstate(all="ignore"):
        found = {name: mean(np.array([frame[name] for frame in own])) for name in first}
        if "parameter_variance" in found:
            found["parameter_variance"] += mean(np.array([(frame["mean"] - found["mean"]) ** 2 for frame in own]))
    for low in (name for name in first if name.startswith("low") or name == "mean_low"):
        high = low.replace("low", "high", 1)
        knots = np.array([_knots([(frame[low], frame[high]) for frame in ladder]) for ladder in ladders])
        for name, p in ((low, tail), (high, 1 - tail)):
            found[name] = mixed_quantile(knots, scores, weights[:count], p)
            if low == "low":  # counts stay whole
                whole = (knots == np.round(knots)).all(axis=(0, 1))
                found[name] = np.where(whole, np.round(found[name]), found[name])
    return nw.from_dict(found, backend=library).to_native()
