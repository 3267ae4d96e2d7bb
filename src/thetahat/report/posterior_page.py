"""A posterior as an HTML page, or as a piece for a notebook."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from thetahat.errors import FitError
from thetahat.report import page
from thetahat.report.files import FilePath
from thetahat.report.posterior_text import evidence_line, facts, method_line, summary_rows
from thetahat.report.text import model_lines

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

_MOST_LATENTS = 200


def _summary(post: Posterior, rows: list[list[str]]) -> list[page.Block]:
    return [
        page.code("\n".join(model_lines(post.model))),
        page.facts(facts(post)),
        page.table(rows, f"{method_line(post)}. The intervals are central."),
        page.paragraph(evidence_line(post)),
        page.findings(post.findings),
    ]


def notebook_html(post: Posterior) -> str:
    """What a notebook shows."""
    return page.fragment(_summary(post, summary_rows(post)))


def write_report(post: Posterior, path: FilePath) -> None:
    """The summary, and every picture that suits the model."""
    from thetahat.report.canvas import offscreen

    model, blocks = post.likelihood.model, _summary(post, summary_rows(post, _MOST_LATENTS))
    responses = [factor.label for factor in model.observations if any(part.by_row for part in factor.parts)]
    pictures: list[tuple[str, dict[str, str], str]] = [
        ("marginals", {}, "Each posterior density, over its prior's."),
        *(("bands", {"response": label}, f"The data and the predictions of {label}.") for label in responses[:4]),
        *(("check", {"response": label}, f"{label} beside replicates from the posterior.") for label in responses[:4]),
        ("levels", {}, "Each level's mean and intervals."),
        ("pairs", {}, "The draws, two quantities at a time."),
        *([("traces", {}, "The chains.")] if post.method == "nuts" else []),
    ]
    with offscreen():
        for kind, options, caption in pictures if post.method != "none" else ():
            with suppress(FitError):  # a picture that this model has not
                blocks.append(page.figure(post.plot(kind, **options), caption))
    page.write_page(path, "Posterior", blocks)
