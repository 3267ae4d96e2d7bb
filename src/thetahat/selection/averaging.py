"""Intervals and predictions that mix the models by their weights.

Each end is where the weighted mean of the models' tail areas has its nominal value (Fletcher and Turek 2011). For
posteriors that is a quantile of their mixture. A model's tail areas are read from its own intervals at a few levels.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from thetahat.bayes.prediction import PosteriorPredictor
from thetahat.errors import FitWarning, ModelError
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.inference.intervals import Interval, check_request
from thetahat.language.syntax import Node, parse
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.roots import bisect
from thetahat.options import check_level
from thetahat.predict.driver import Predictor
from thetahat.predict.from_fit import FitPredictor
from thetahat.work import ignore_warnings

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

    Member = tuple[Hashable, Fit | Posterior, float]

#: The levels at which each model is asked, as multiples of the wanted level's normal score.
_SCORE_MULTIPLES = np.array([0.2, 0.6, 1.0, 1.6])
#: A model whose weight is less than this share of one tail's area is left out of the ends.
_SLIGHT = 0.01
#: A model of less weight than this is left out of the means too.
_NEGLIGIBLE = 1e-9


def _levels_to_ask(tail: float, count: int) -> tuple[Array, list[float]]:
    """Ascending normal scores, and the two-sided levels whose ends have them. One model needs only its own ends."""
    own = abs(float(special.ndtri(tail))) or 1.0
    scores = np.array([own]) if count == 1 else np.unique(np.minimum(own * _SCORE_MULTIPLES, max(own, 5.0)))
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
        above = bisect(lambda cuts: ~reaches(cuts[0])[None], below, above, 70)[1]
        found = np.where(at_low, low, np.where(at_high, high, above))
        return np.where(np.isnan(own).any(axis=0), np.nan, found)


def _knots(ends: Sequence[Any]) -> Array:
    """(low, high) at ascending levels as ascending knots. An outermost end that is unknown continues the others."""
    sides = np.array(ends, dtype=float)
    if len(sides) == len(_SCORE_MULTIPLES):
        with np.errstate(invalid="ignore"):
            onward = sides[-2] + (sides[-2] - sides[-3]) * np.diff(_SCORE_MULTIPLES)[-1] / np.diff(_SCORE_MULTIPLES)[-2]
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
    weights = np.array([weight for *_, weight in members])
    scores, levels = _levels_to_ask(tail, len(members))
    with ignore_warnings(FitWarning):  # what matters at the wanted level is passed on below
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


def _predictor(result: Fit | Posterior) -> Predictor:
    if isinstance(result, Fit):
        return FitPredictor(result.optimum, result.dataset, result.seed)
    return PosteriorPredictor(result)


def averaged_prediction(members: Sequence[Member], new: object, level: float, response: str | None) -> Any:
    """What `Choice.predict` returns."""
    check_level(level)
    tail = (1 - level) / 2
    members = [member for member in members if member[2] > _NEGLIGIBLE]
    weights = np.array([weight for *_, weight in members])
    count = max(1, int(np.count_nonzero(weights >= _SLIGHT * tail)))
    scores, levels = _levels_to_ask(tail, count)
    predictors = [_predictor(result) for _, result, _ in members]
    requests = [predictor.read_response(new, response) for predictor in predictors]

    @cache
    def columns(model: int, level: float) -> dict[str, Array]:
        return predictors[model].columns(*requests[model], level)

    first = columns(0, level)
    warn_of(predictors[0].findings)
    levels = [level if abs(each - level) < 1e-9 else each for each in levels]
    with ignore_warnings(FitWarning):  # a model that has nothing to say of a row makes it NaN
        own = [columns(model, level) for model in range(len(members))]
        by_level = [[columns(model, each) for each in levels] for model in range(count)]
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
        knots = np.array([_knots([(frame[low], frame[high]) for frame in frames]) for frames in by_level])
        for name, p in ((low, tail), (high, 1 - tail)):
            found[name] = mixed_quantile(knots, scores, weights[:count], p)
            if low == "low":  # counts stay whole
                whole = (knots == np.round(knots)).all(axis=(0, 1))
                found[name] = np.where(whole, np.round(found[name]), found[name])
    return requests[0][1].table.frame(found)
