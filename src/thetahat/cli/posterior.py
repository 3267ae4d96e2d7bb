"""`thetahat posterior`."""

from thetahat.bayes.posterior import posterior as find_posterior
from thetahat.cli.common import DataPath, Settings, Switch, matrix_files, model_text, settings, show
from thetahat.cli.outputs import check_outputs
from thetahat.cli.reading import INFERRED, ReadFlags


def posterior(
    model: DataPath,
    /,
    *data: DataPath,
    prior: str | None = None,
    method: str = "auto",
    draws: int = 4000,
    fixed: Settings = None,
    weights: str | None = None,
    matrix: Settings = None,
    seed: int = 0,
    search: str = "auto",
    plot: str | None = None,
    report: str | None = None,
    save: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """The posterior of a model with priors.

    Args:
        model: The model text, or a file that holds it.
        data: A CSV, TSV, Excel or Parquet file, or - for standard input. Of several, each line of the model reads
            the one that has its response.
        prior: flat or jeffreys, for the parameters that have no prior.
        method: auto, exact, laplace, importance or nuts.
        draws: The number of draws, over all chains.
        fixed: A parameter to hold, as NAME=VALUE. May be repeated.
        matrix: A known covariance matrix, as NAME=FILE. The file has no header. May be repeated.
        weights: A column that says how often each row occurred.
        seed: Seeds the draws.
        search: thorough tries several times as many starts.
        plot: Draw prior against posterior into this .png, .svg or .pdf file.
        report: Write a self-contained HTML page to this file.
        save: Save the posterior to this JSON file, for thetahat predict or thetahat.load.
        json: Print JSON.
    """
    check_outputs([model, *data], plot=plot, report=report, save=save)
    held = settings(fixed, "--fixed")
    result = find_posterior(
        model_text(model),
        reading.tables(data),
        prior=prior,
        method=method,
        draws=draws,
        fixed=held,
        weights=weights,
        matrices=matrix_files(matrix),
        seed=seed,
        search=search,
    )
    return show(result, json, plot=plot, report=report, save=save)
