"""`thetahat fit`."""

from dataclasses import dataclass
from typing import Any

from thetahat.cli.cluster import connected, is_parquet, partitioned
from thetahat.cli.common import DataPath, Settings, Switch, matrix_files, model_text, settings, show
from thetahat.cli.outputs import check_outputs, write_csv, writing
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import ModelError
from thetahat.findings import Finding
from thetahat.fitting.fit import fit as fit_model
from thetahat.result import Result


def fit(
    model: DataPath,
    /,
    *data: DataPath,
    by: str | None = None,
    start: Settings = None,
    fixed: Settings = None,
    weights: str | None = None,
    matrix: Settings = None,
    method: str | None = None,
    prior: str | None = None,
    seed: int = 0,
    search: str = "auto",
    anova: Switch = False,
    means: str | None = None,
    contrasts: Switch = False,
    category: str | None = None,
    response: str | None = None,
    ratios: Switch = False,
    residuals: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    plot: str | None = None,
    plot_kind: str | None = None,
    plot_by: str | None = None,
    plot_names: str | None = None,
    plot_rate: float | None = None,
    report: str | None = None,
    save: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Fit a model to a table.

    Args:
        model: The model text, or a file that holds it.
        data: A CSV, TSV, Excel or Parquet file, or - for standard input. Of several, each line of the model reads
            the one that has its response.
        by: A column. Each of its groups is fitted on its own.
        start: A start value, as NAME=VALUE. May be repeated. None is needed.
        fixed: A parameter to hold, as NAME=VALUE. May be repeated.
        matrix: A known covariance matrix, as NAME=FILE. The file has no header. May be repeated.
        weights: A column that says how often each row occurred.
        method: ml ignores the priors in the model. reml is restricted maximum likelihood, for linear mixed models.
        prior: flat or jeffreys, for the parameters that have no prior.
        seed: Seeds the search and any simulation.
        search: thorough tries several times as many starts.
        anova: Also print type II tests of the terms of linear(...).
        means: A column. Also print the mean response at each of its levels, averaged over the rows.
        contrasts: With --means, also print the differences of all pairs, with simultaneous intervals.
        category: With --means and a response of labels, the label whose probability is averaged.
        response: For --means, --residuals and --plot-kind, if the model has several.
        ratios: Also print exp of the coefficients: odds or rate ratios.
        residuals: Write each fitted row's number and its residuals (quantile, response, Pearson) to this CSV file.
        workers: With --by, the number of threads.
        scheduler: The address of a Dask scheduler. Its workers share the groups of --by, or else the partitions of a
            .parquet file or a folder of them. Any other single table is fitted here.
        plot: Draw the fit into this .png, .svg or .pdf file, or write the picture's numbers to this .csv file.
        plot_kind: Which picture, such as survival, hazard, incidence, probability, return_levels, effects or contour.
        plot_by: A column. The picture of the one fit has a curve or a panel for each of its groups.
        plot_names: For the pictures profile and contour: names or expressions, with semicolons between them.
        plot_rate: The observations in a year, which puts return periods in years.
        report: Write a self-contained HTML page to this file.
        save: Save the fit to this JSON file, for thetahat predict or thetahat.load.
        json: Print JSON.
    """
    if by is not None and (save is not None or report is not None):
        raise ModelError("--save and --report hold one fit, and --by makes one for each group. Use --json or --plot.")
    if by is not None and (anova or ratios or means is not None or residuals is not None):
        raise ModelError("--anova, --means, --ratios and --residuals are about one fit, and --by makes several.")
    if means is None and (contrasts or category is not None):
        raise ModelError("--contrasts and --category need --means, with the column whose levels to compare.")
    names = None if plot_names is None else [name.strip() for name in plot_names.split(";")]
    picture: dict[str, Any] = {"kind": plot_kind, "by": plot_by, "names": names, "rate": plot_rate}
    picture = {option: value for option, value in picture.items() if value is not None}
    if picture and (plot is None or by is not None):
        raise ModelError(
            f"--plot-{next(iter(picture))} needs --plot, and is about one fit, so it does not go with --by."
        )
    if "kind" in picture:
        from thetahat.report.fit_plots import spelt_kind

        spelt_kind(plot_kind)  # a misspelling is refused before the fit
    if picture and response is not None:
        picture["response"] = response
    check_outputs([model, *data], plot=plot, report=report, save=save, residuals=residuals)
    options: dict[str, Any] = {
        "start": settings(start, "--start"),
        "fixed": settings(fixed, "--fixed"),
        "weights": weights,
        "matrices": matrix_files(matrix),
        "method": method,
        "prior": prior,
        "seed": seed,
        "search": search,
    }
    in_parts = scheduler is not None and by is None and reading == INFERRED and len(data) == 1 and is_parquet(data[0])
    if in_parts and (plot, report, save) != (None, None, None):
        raise ModelError("--plot, --report and --save need all the rows, which stay on the cluster with --scheduler.")
    with connected(workers, scheduler) as pool:
        if by is None:
            text = model_text(model)
            result: Any = fit_model(text, partitioned(data[0]) if in_parts else reading.tables(data), **options)
        else:
            from thetahat.fitting.each import fit_each

            result = fit_each(model_text(model), reading.tables(data), by=by, workers=pool, **options)
        tables: dict[str, Result] = {}
        if anova:
            tables["anova"] = result.anova()
        if means is not None:
            tables["means"] = margins = result.means(means, response=response, category=category)
            if contrasts:
                tables["contrasts"] = margins.contrasts()
        if ratios:
            tables["ratios"] = result.ratios()
        if residuals is not None:
            from thetahat.predict.residuals import residual_table

            write_csv(residual_table(result.optimum, result.dataset, response, seed), residuals)
        with writing(result, plot=plot, report=report, save=save, picture=picture):
            return show(_FitWithTables(result, tables) if tables else result, json)


@dataclass(frozen=True, repr=False)
class _FitWithTables(Result):
    """A fit and the further tables that were asked for, which follow it in print and are keys of its JSON."""

    fit: Result
    tables: dict[str, Result]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for part in (self.fit, *self.tables.values()) for finding in part.findings)

    def to_dict(self) -> dict[str, Any]:
        return self.fit.to_dict() | {name: table.to_dict() for name, table in self.tables.items()}

    def _text(self) -> str:
        return "\n\n".join(map(str, [self.fit, *self.tables.values()]))
