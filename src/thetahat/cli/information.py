"""`thetahat information`."""

from thetahat.cli.common import DataPath, Limits, Settings, Switch, json_text, matrix_files, say, settings
from thetahat.cli.outputs import check_outputs, writing
from thetahat.cli.planning import limits, model_or_fit
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.report.planning_text import targets_text
from thetahat.studies.information import information as information_at


def information(
    model: str,
    /,
    *data: DataPath,
    at: Settings = None,
    n: int | None = None,
    target: Settings = None,
    se: float | None = None,
    censoring: Limits = None,
    bins: Limits = None,
    fixed: Settings = None,
    weights: str | None = None,
    matrix: Settings = None,
    seed: int = 0,
    plot: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Fisher information and Cramér-Rao bounds at given values. No observed response is needed.

    Args:
        model: The model text, a file that holds it, or a saved fit (.json).
        data: One or more tables of covariates, if the model has any, or - for standard input.
        at: A parameter's value, as NAME=VALUE. May be repeated.
        n: The number of rows. With a table, that many like its own.
        target: An expression whose bound to give too. May be repeated.
        se: Also give the rows that each target, or else each parameter, needs for this standard error.
        censoring: The time of right-censoring, a column of times, or LOW,HIGH with either left empty.
        bins: The edges of the bins in which the response is counted, between commas.
        fixed: A known parameter, as NAME=VALUE. May be repeated.
        matrix: A known covariance matrix, as NAME=FILE. The file has no header. May be repeated.
        weights: A column that says how often each row occurs.
        seed: Seeds the simulation that latents need.
        plot: Write a picture: .png, .svg or .pdf.
        json: Print JSON.
    """
    check_outputs([model, *data], plot=plot)
    known, values = settings(fixed, "--fixed"), settings(at, "--at")
    result = information_at(
        model_or_fit(model),
        values,
        n,
        reading.optional_tables(data),
        fixed=known,
        weights=weights,
        matrices=matrix_files(matrix),
        seed=seed,
        **limits(censoring, bins),
    )
    bounds = {name: result.bound(name) for name in target or (() if se is None else result.names)}
    sizes = {} if se is None else {name: result.sample_size(name, se) for name in bounds}
    with writing(result, plot=plot):
        if json:
            say(json_text(result.to_dict() | {"bound": bounds, "sample_size": sizes}))
        else:
            say(str(result) + targets_text(bounds, sizes, se))
    return 0 if result.ok else 3
