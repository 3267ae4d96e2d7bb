"""`thetahat design`."""

from thetahat.cli.common import DataPath, Limits, Settings, Switch, settings, show
from thetahat.cli.outputs import check_outputs, write_csv
from thetahat.cli.planning import limits, model_or_fit
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.studies.design import design as choose


def design(
    model: str,
    candidates: DataPath,
    /,
    *,
    runs: int = 1,
    target: Settings = None,
    criterion: str | None = None,
    repeats: bool | None = None,
    at: Settings = None,
    data: list[str] | None = None,
    censoring: Limits = None,
    bins: Limits = None,
    fixed: Settings = None,
    seed: int = 0,
    output: str | None = None,
    plot: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Choose the next measurements among candidates.

    Args:
        model: A saved fit (.json), whose rows count as measured; or the model text, or a file that holds it.
        candidates: A table with a row for each measurement that could be made, or - for standard input.
        runs: How many to choose.
        target: A parameter or expression whose variance is to be least. May be repeated.
        criterion: Without a target, D (the default) for the covariance's determinant or A for its trace.
        repeats: Whether a candidate may be chosen again. By default it may, but for the fit of a classifier.
        at: A parameter's guessed value, as NAME=VALUE. May be repeated.
        data: With a model text, a table of the rows that are already measured. Repeat it for several.
        censoring: The time of right-censoring, a column of times, or LOW,HIGH with either left empty.
        bins: The edges of the bins in which the response is counted, between commas.
        fixed: A known parameter, as NAME=VALUE. May be repeated.
        seed: Seeds the search.
        output: Write the runs as CSV, one a row.
        plot: Write a picture: .png, .svg or .pdf.
        json: Print JSON.
    """
    check_outputs([model, candidates, *(data or ())], plot=plot, output=output)
    result = choose(
        model_or_fit(model),
        reading.table(candidates),
        runs,
        target,
        criterion=criterion,
        repeats=repeats,
        at=settings(at, "--at"),
        data=reading.optional_tables(data),
        fixed=settings(fixed, "--fixed"),
        seed=seed,
        **limits(censoring, bins),
    )
    if output is not None:
        write_csv(result.table(), output)
    return show(result, json, plot=plot)
