"""A fit as an HTML page, and in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.errors import FitError, ModelError, listing
from thetahat.report import page
from thetahat.report.files import FilePath, as_path
from thetahat.report.text import chi_square_text, estimate_rows, fit_facts, fit_method, interval_remarks, model_lines
from thetahat.work import progress

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit

_NOTEBOOK_ROWS = 60
#: Profiles are drawn up to this many rows × quantities × parameters.
_PROFILE_WORK = 200_000
#: A panel for each group is slow to draw, so the page has them only for this many.
_MOST_GROUPS = 20
_CAPTIONS = {
    "auto": "The fit beside the data. Bands are pointwise. Residuals are standard normal if the model is right.",
    "effects": "The fitted response along each term. Bands are pointwise.",
    "by": "Each group's data and its own curve, beside the population's.",
    "qq": "The data against the quantiles of the fit. If the model is right, the points follow the line.",
    "autocorrelation": "The residuals' autocorrelation. If the model is right, few lags leave the band.",
    "latents": "The latents, given the data.",
    "profile": "The best log-likelihood at each value. Standard errors assume Wald's parabola.",
}


def _estimates(fit: Fit, most: int | None = None) -> page.Block:
    header, *rows = estimate_rows(fit)
    shown, caption = rows[:most], " ".join([fit_method(fit).removesuffix(".") + ".", *interval_remarks(fit)])
    more = len(rows) - len(shown)
    return page.table([header, *shown], caption + (f" {more:,} more are in fit.table()." if more else ""))


def _facts(fit: Fit) -> page.Block:
    scores = [("log-likelihood", f"{fit.loglik:.3f}"), ("AIC, BIC", f"{fit.aic:.2f}, {fit.bic:.2f}")]
    scores += [("goodness", text) for text in chi_square_text(fit)]
    return page.facts([*fit_facts(fit), *scores])


def _findings(fit: Fit) -> page.Block:
    return page.findings(fit.findings)


def _model(fit: Fit) -> page.Block:
    return page.code("\n".join(model_lines(fit.model)))


def notebook_html(fit: Fit) -> str:
    """What printing shows, as HTML."""
    return page.fragment([_model(fit), _estimates(fit, _NOTEBOOK_ROWS), _facts(fit), _findings(fit)])


@progress("Writing the report")
def write_report(fit: Fit, path: FilePath) -> None:
    """Write the model, the findings, the estimates and the pictures as one page."""
    file, likelihood = as_path(path), fit.optimum.likelihood
    responses = listing(factor.label for factor in likelihood.observations if factor.by_row)
    blocks = [_model(fit), page.section("Findings"), _findings(fit), page.section("Estimates"), _estimates(fit)]
    page.write_page(file, f"Fit of {responses or 'the model'}", [*blocks, _facts(fit), *_pictures(fit)])


def _pictures(fit: Fit) -> list[page.Block]:
    from thetahat.report.canvas import offscreen

    optimum, blocks = fit.optimum, [page.section("Pictures")]
    work = fit.dataset.size * len(fit.intervals) * len(fit.names) * optimum.likelihood.cost
    model = optimum.likelihood.model
    groups = [
        model.index_columns[name][0]
        for name, latent in model.latents.items()
        if name not in (*model.per_row, *model.processes) and latent.size <= _MOST_GROUPS
    ]
    shown: set[str] = set()
    for kind, caption in _CAPTIONS.items():
        if kind == "profile" and not (0 < work <= _PROFILE_WORK and fit.ok):
            continue
        if kind == "qq" and shown & {"fitted quantile", "normal quantile"}:
            continue
        if kind == "autocorrelation" and model.series is None and all(f.kind != "dependent" for f in fit.findings):
            continue
        if kind == "by" and not groups:
            continue
        try:
            with offscreen():
                figure = fit.plot(by=groups[0]) if kind == "by" else fit.plot(kind)
        except (FitError, ModelError) as error:  # the model has no such picture
            if kind == "auto":
                blocks.append(page.paragraph(str(error)))
            continue
        labels = {axes.get_xlabel() for axes in figure.axes if axes.get_ylabel() != "rank"}
        if kind not in ("effects", "latents") or not labels or not labels <= shown:
            blocks.append(page.figure(figure, caption))
        shown |= labels
    return blocks
