"""`thetahat classify`."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from thetahat.cli.common import DataPath, Settings, Switch, json_text, say, tell
from thetahat.cli.outputs import check_outputs, with_blank_rows, write_csv, write_outputs
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import DataError, ModelError, listing
from thetahat.findings import Finding, all_clear
from thetahat.learn.base import generator
from thetahat.learn.folds import cross_validate
from thetahat.learn.mixed import kind_of_text
from thetahat.learn.naive_bayes import NaiveBayes
from thetahat.options import whole_number
from thetahat.report.plug_in import classifier_text
from thetahat.studies.observed import frequencies
from thetahat.tables import Table, make_frame, read
from thetahat.tables.data import find_column

_MOST_CLASSES = 1000


def classify(
    train: DataPath,
    /,
    *,
    target: str,
    predict: DataPath | None = None,
    family: Settings = None,
    ignore: Settings = None,
    weights: str | None = None,
    alpha: float = 1.0,
    method: str = "map",
    folds: int = 10,
    explain: Switch = False,
    output: str | None = None,
    plot: str | None = None,
    seed: int = 0,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Train a naive Bayes classifier, and report its cross-validated accuracy and log-loss.

    Args:
        train: A CSV, TSV, Excel or Parquet file, or - for standard input.
        target: The column of classes.
        predict: New rows to classify. They are printed as CSV, and the report then goes to standard error.
        family: COLUMN=FAMILY, such as income=lognormal, age=kde or grade=categorical. May be repeated.
        ignore: A column to leave out. May be repeated.
        weights: A column that says how often each row occurred.
        alpha: What is added to every count.
        method: map, or predictive to integrate over the parameters.
        folds: The number of folds.
        explain: Add each column's log-odds to the predictions.
        output: Write the predictions to this CSV file instead.
        plot: Write a picture of each column's log-odds to this file: .png, .svg or .pdf.
        seed: Seeds the folds.
        json: Print JSON.
    """
    check_outputs([train, predict or train], output=output, plot=plot)
    if predict is None and (explain or output is not None):
        raise ModelError("--explain and --output are about predictions. Add --predict FILE.")
    table = reading.table(train)
    target, weights = find_column(table, target, "--target"), weights and find_column(table, weights, "--weights")
    families = _families(table, family, [target, weights, *(find_column(table, c, "--ignore") for c in ignore or ())])
    counts = frequencies(table, weights) if weights else np.ones(table.size)
    empty = (table.labels(target)[0] < 0) | np.isnan(counts)
    if not (kept := np.flatnonzero(~empty & (counts > 0))).size:
        raise DataError(f"No row has a class in {target}{' and a weight' if weights else ''}.", target)
    codes, classes = table.take(kept).labels(target)
    counts = counts[kept]
    if not 2 <= len(classes) <= _MOST_CLASSES:
        message = f"{target} must hold from 2 to {_MOST_CLASSES:,} classes, but it holds {len(classes):,}."
        raise DataError(f"{message} Check --target. To predict a measurement, use thetahat fit.", target)
    rows = _features(table, families).take(kept)
    new = None if predict is None else _features(reading.table(predict), families)
    tell(table.notes)
    if new is not None:
        tell([*new.notes, *new.doubts])

    classifier = NaiveBayes(families, alpha=alpha, method=method)
    classifier.fit(rows, np.array(classes, dtype=object)[codes], counts)
    scores = cross_validate(classifier, rows, codes, counts, whole_number(folds, "--folds", least=2), generator(seed))
    totals, findings = np.bincount(codes, counts), list(classifier.findings)
    findings += table.findings([target, *(name for name, kind in families.items() if kind == "categorical")])
    if lone := [name for name, total in zip(classes, totals, strict=True) if total < 2]:
        message = f"These classes have one row, so the scores leave them out: {listing(lone)}."
        findings.append(Finding("too_few_data", (target,), message, grave=2 * len(lone) > int(totals.sum())))
    facts: dict[str, Any] = {"target": target, "n": int(totals.sum()), "dropped": int(empty.sum())}
    facts["families"] = families
    facts |= {"classes": classes, "class_count": totals, **scores, "findings": findings, "ok": all_clear(findings)}

    write_outputs(SimpleNamespace(plot=lambda: classifier.plot(new or rows)), plot=plot)
    if new is not None:
        predictions = _predictions(classifier, new, target, classes, explain)
        facts["predictions"] = predictions.to_dict(as_series=False)
        if output is not None or not json:
            write_csv(predictions, output)
    if json:
        say(json_text(facts))
    elif new is not None and output is None:
        print(classifier_text(facts), file=sys.stderr)
    else:
        say(classifier_text(facts))
    return 0 if facts["ok"] else 3


def _families(table: Table, chosen: list[str] | None, unused: list[str | None]) -> dict[str, str]:
    """Each column's family: as chosen, or else by its cells."""
    given = {}
    for item in chosen or ():
        # Both a column's name and a family's arguments may hold an equals sign.
        name = max((name for name in table.names if item.startswith(f"{name}=")), key=len, default=item.split("=")[0])
        if not (kind := item[len(name) + 1 :].strip()):
            raise ModelError(f"--family takes COLUMN=FAMILY, not {item!r}.")
        if (name := find_column(table, name, "--family")) in unused:
            raise ModelError(f"--family names {name}, which is the target, the weights or ignored.")
        given[name] = kind
    families = {name: given.get(name) or kind_of_text(table, name) for name in table.names if name not in unused}
    if not families:
        raise DataError("No column is left to classify by. The table needs one besides the target.")
    return families


def _features(table: Table, families: Mapping[str, str]) -> Table:
    """The classifier's columns, in its order."""
    columns: dict[str, Any] = {}
    for name, kind in families.items():
        header = find_column(table, name, "the classifier (its cells may be empty)")
        if kind == "categorical":
            codes, levels = table.labels(header)
            columns[name] = np.array([*levels, None], dtype=object)[codes]
        else:
            columns[name] = table.numbers(header)
    return replace(read(columns), notes=table.notes, doubts=table.doubts, blank_rows=table.blank_rows)


def _predictions(classifier: NaiveBayes, new: Table, target: str, classes: tuple[str, ...], explain: bool) -> Any:
    shares = dict(zip(classifier.classes_, classifier.predict_proba(new).T, strict=True))
    columns = {target: classifier.predict(new)} | {f"P({name})": shares[name] for name in classes}
    parts = classifier.explain(new).drop("(class)").to_dict(as_series=False) if explain else {}
    return with_blank_rows(make_frame(columns | parts), new.blank_rows)
