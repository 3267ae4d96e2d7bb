"""A comparison or a tuning as text, and as HTML for a notebook."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from thetahat.errors import listing
from thetahat.report.text import (
    findings_text,
    grid,
    model_lines,
    number,
    paragraphs,
    printable,
    wrapped,
)

if TYPE_CHECKING:
    from thetahat.selection.choice import Choice
    from thetahat.selection.tuning import Tuning

#: Criterion -> the heading of its score, and what it is.
CRITERIA = {
    "aic": ("AIC", "AIC"),
    "aicc": ("AICc", "AICc"),
    "bic": ("BIC", "BIC"),
    "mdl": ("bits", "description length"),
    "cv": ("-2 log pred.", "cross-validation"),
    "holdout": ("-2 log pred.", "hold-out validation"),
    "loo": ("-2 elpd", "PSIS leave-one-out"),
    "evidence": ("-2 log evid.", "evidence"),
}
_HEADINGS = {
    "parameters": "k",
    "log_evidence": "log evidence",
    "parameter_bits": "parameters",
    "latent_bits": "latents",
    "error_bits": "errors",
    "difference": "behind",
    "se": "std. error",
    "p_value": "p (fit)",
}
_FORMATS = {"parameters": ".0f", "weight": ".3f", "p_value": ".2g"}
_MOST_SETTINGS = 40


def _cell(value: float, form: str = ".2f") -> str:
    return "-" if math.isnan(value) else format(value, form if abs(value) < 1e9 else ".3g")


def one_line(name: object, most: int = 60) -> str:
    """A name on one line. A long one loses its middle, since models often differ only at their ends."""
    text = printable("; ".join(model_lines(str(name))))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _title(result: Choice | Tuning, what: str) -> str:
    rows = f"{result.n:,} rows" + (f" ({result.dropped:,} more dropped for empty cells)" if result.dropped else "")
    how = CRITERIA[result.criterion][1] + (f" ({result.splitting})" if result.splitting else "")
    return f"{what} on {rows}, by {how}. Lower is better."


def _choice_title(choice: Choice) -> str:
    count = len(choice.entries)
    one, many = ("family", "families") if choice.ranked else ("model", "models")
    return _title(choice, f"{count} {one if count == 1 else many}")


def _choice_rows(choice: Choice) -> list[list[str]]:
    columns = {key: x for key, x in choice.columns().items() if not all(map(math.isnan, x))}
    headings = _HEADINGS | {"score": CRITERIA[choice.criterion][0]}
    rows = [["", *(headings.get(key, key) for key in columns), "findings"]]
    for at, entry in enumerate(choice.entries):
        cells = [_cell(values[at], _FORMATS.get(key, ".2f")) for key, values in columns.items()]
        kinds = dict.fromkeys(f"GRAVE {each.kind}" if each.grave else each.kind for each in entry.findings)
        rows.append([one_line(entry.name), *cells, ", ".join(kinds)])
    return rows


def _reasons(choice: Choice) -> list[str]:
    """What was found of the best model, and why others are out."""
    best, out = choice.entries[0], dict[str, list[str]]()
    for entry in choice.entries:
        if grave := [finding.message for finding in entry.findings if finding.grave]:
            out.setdefault(grave[0], []).append(one_line(entry.name))
    own = [f"{one_line(best.name)}: {f.message}" for f in best.findings if best.eligible and f not in choice.findings]
    own += choice.dataset.table.notes
    return own + [f"{listing(names)} {'is' if len(names) == 1 else 'are'} out: {why}" for why, names in out.items()]


def _estimates(choice: Choice) -> list[str]:
    if not (choice.ranked and choice.ok):
        return []
    estimate = getattr(choice.entries[0].result, "estimate", {})
    values = ", ".join(f"{name} = {number(value)}" for name, value in estimate.items())
    return [f"Best: {choice.entries[0].text}, with {values}"]


def choice_text(choice: Choice) -> str:
    """A comparison as it is printed."""
    rows = _choice_rows(choice)
    lines = grid([row[:-1] for row in rows])
    if any(row[-1] for row in rows[1:]):
        lines = [f"{line}   {row[-1]}".rstrip() for line, row in zip(lines, rows, strict=True)]
    notes = [wrapped(note) for note in [*_estimates(choice), *_reasons(choice)]]
    verdict = findings_text(choice.findings) if choice.findings or not notes else []
    return paragraphs([_choice_title(choice)], lines, notes + verdict)


def choice_html(choice: Choice) -> str:
    """A comparison in a notebook."""
    from thetahat.report import page

    notes = map(page.paragraph, [*_estimates(choice), *_reasons(choice)])
    return page.fragment(
        [page.table(_choice_rows(choice), _choice_title(choice)), *notes, page.findings(choice.findings)]
    )


def _tuning_rows(tuning: Tuning) -> list[list[str]]:
    """The settings: all of them, or evenly many and the best."""
    count, best = len(tuning.scores), tuning.position
    score = "-log evidence" if tuning.criterion == "evidence" else "validation"
    rows = [[*tuning.grid, "training", score, "std. error", ""]]
    for at in sorted({*range(0, count, math.ceil(count / _MOST_SETTINGS)), best, count - 1}):
        losses = [_cell(float(x[at]), ".4f") for x in (tuning.training, tuning.scores, tuning.se)]
        rows.append([*(number(float(x[at])) for x in tuning.grid.values()), *losses, "best" if at == best else ""])
    return rows


def _tuning_notes(tuning: Tuning) -> list[str]:
    best = ", ".join(f"{name} = {number(value)}" for name, value in tuning.best.items())
    return ["Errors are minus the log density per row; std. error is of the difference from the best.", f"Best: {best}"]


def tuning_text(tuning: Tuning) -> str:
    """A tuning as it is printed."""
    head = _title(tuning, f"{len(tuning.scores):,} settings")
    return paragraphs([head], grid(_tuning_rows(tuning), 0), _tuning_notes(tuning) + findings_text(tuning.findings))


def tuning_html(tuning: Tuning) -> str:
    """A tuning in a notebook."""
    from thetahat.report import page

    table = page.table(_tuning_rows(tuning), _title(tuning, f"{len(tuning.scores):,} settings"))
    return page.fragment([table, *map(page.paragraph, _tuning_notes(tuning)), page.findings(tuning.findings)])
