"""`compare`: choose among models of one response."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from thetahat.errors import DataError
from thetahat.findings import warn_of
from thetahat.fitting.fit import likelihood_for
from thetahat.inference.restricted import check_comparable
from thetahat.language.functions import Functions
from thetahat.language.model import Model
from thetahat.language.own_families import Families, with_families
from thetahat.options import check_seed, is_thorough
from thetahat.selection.candidates import Candidate, named_texts, on_common_rows, share_fixed
from thetahat.selection.choice import Choice, in_order
from thetahat.selection.folds import Splitting
from thetahat.selection.responses import check_responses
from thetahat.selection.scoring import CRITERIA, Scorer, check_criterion, failed
from thetahat.selection.series_folds import split_rows
from thetahat.tables import Table, read
from thetahat.tables.data import Data, find_column
from thetahat.tables.matrices import Matrices, with_matrices
from thetahat.work import Workers, run_each


def compare(
    models: Sequence[str] | Mapping[Any, str],
    data: object,
    criterion: str = "aicc",
    *,
    folds: int | str | None = None,
    holdout: float | str | None = None,
    groups: str | None = None,
    order: str | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    method: str | None = None,
    prior: str | None = None,
    draws: int = 4000,
    seed: int = 0,
    workers: Workers = None,
    matrices: Matrices | None = None,
    families: Families | None = None,
    search: str = "auto",
) -> Choice:
    """Fit models of one response to the rows that they have in common, and put them in order of merit.

    Args:
        models: A list of model texts, or a dict of names and texts.
        data: A path, a frame, a dict of columns, or a 1-D array.
        criterion: "aic", "aicc", "bic", "mdl", "cv", "holdout", or, for models with priors, "loo" or "evidence".
        folds: For "cv": their number, by default 10, or a column that labels them.
        holdout: For "holdout": the share of the rows to test on, by default 0.25, or a column that is 1 on them.
        groups: A column whose groups are held out whole.
        order: A column of times, or "row". Each fold then trains on the past and is tested on what comes next.
        fixed: Parameters to hold at given values, in the models that have them.
        weights: A column of whole numbers that say how often each row occurred.
        functions: Python functions that the texts call, by name.
        families: The user's own families, by name: see `family`.
        method: As for `fit`; under "loo" and "evidence", as for `posterior`.
        prior: "flat" or "jeffreys", for the parameters that have no prior in the text.
        draws: The size of each posterior sample.
        seed: Seeds the folds, the searches and the sampling.
        workers: A number of threads, an executor or a Dask client, to share the models among.
        matrices: Known covariance matrices, by name, as for `fit`.
        search: "thorough" tries several times as many starts for each model.

    Raises:
        ModelError: A text or an option is wrong, or the models' likelihoods are not of the same data.
        DataError: The data cannot be read, or can come from none of the models.
        FitError: A model has no evidence, as under an improper prior; or, under REML, the fixed effects differ.
    """
    functions = with_families(functions, families)
    texts = named_texts(models)
    criterion = check_criterion(criterion, CRITERIA)
    table = read(with_matrices(data, matrices))
    splitting = Splitting.read(table, criterion, folds, holdout, groups, order)
    weights = None if weights is None else find_column(table, weights, "weights")
    reserved = splitting.columns(table)
    held = share_fixed(list(texts.values()), table, fixed, [*reserved, *filter(None, [weights])], functions)
    candidates = [
        Candidate(name, text, own, functions, weights, reserved)
        for (name, text), own in zip(texts.items(), held, strict=True)
    ]
    scorer = Scorer(criterion, seed, method=method, prior=prior, draws=draws, search=search)
    choice = choose(candidates, table, scorer, splitting, workers)
    warn_of(choice.findings)
    return choice


def choose(
    candidates: Sequence[Candidate], table: Table, scorer: Scorer, splitting: Splitting, workers: Workers
) -> Choice:
    """Read, fit and score the entrants. It does not warn."""
    check_seed(scorer.seed)
    is_thorough(scorer.search)  # a wrong option is no fault of the first model
    found, dropped = on_common_rows(candidates, table, splitting.usable(table))
    pairs = list(zip(candidates, found, strict=True))
    tasks = [(candidate, *each) for candidate, each in pairs if not isinstance(each, DataError)]
    check_responses({candidate.name: (model, dataset) for candidate, model, dataset in tasks})
    if scorer.method == "reml":
        _check_comparable(tasks, "reml")
    elif scorer.criterion not in ("cv", "holdout", "loo") and any(model.processes for _, model, _ in tasks):
        _check_comparable(tasks, "ml")
    dataset = next((each for _, _, each in tasks if each.steps is not None), tasks[0][2])
    if scorer.criterion in ("cv", "holdout"):
        scorer = replace(scorer, folds=split_rows(splitting, (model for _, model, _ in tasks), dataset, scorer.seed))
    entries = run_each(scorer, tasks, workers, "Fitting models")
    # Losses are paired, so their units must agree.
    if dataset.steps is not None or any(entry.losses and entry.losses.fold is None for entry in entries):
        entries = [replace(entry, losses=entry.losses.by_fold()) if entry.losses else entry for entry in entries]
    entries += [failed(candidate, each) for candidate, each in pairs if isinstance(each, DataError)]
    how = scorer.folds.description if scorer.folds else ""
    return Choice(scorer.criterion, in_order(entries), dataset, dropped, how, seed=scorer.seed)


def _check_comparable(tasks: Sequence[tuple[Candidate, Model, Data]], method: str) -> None:
    """Refuse REML for models whose fixed effects differ, and latent series that differ in their flat first values."""
    first, *others = (likelihood_for(model, dataset.rows, method, None) for _, model, dataset in tasks)
    for (candidate, _, _), other in zip(tasks[1:], others, strict=True):
        check_comparable(first, other, f"The models {tasks[0][0].name} and {candidate.name}")
