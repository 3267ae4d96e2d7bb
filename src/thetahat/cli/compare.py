"""`thetahat compare`."""

from thetahat.cli.common import DataPath, Settings, Switch, matrix_files, model_text, number_or_text, settings, show
from thetahat.cli.outputs import check_outputs
from thetahat.cli.reading import INFERRED, ReadFlags, refuse_options
from thetahat.errors import ModelError
from thetahat.selection.candidates import named_texts
from thetahat.selection.compare import compare as compare_models
from thetahat.tables.sources import names_table_file

_MAY_HOLD_A_MODEL = (".txt", ".dat")


def compare(
    *models_and_data: DataPath,
    criterion: str = "aicc",
    folds: str | None = None,
    holdout: str | None = None,
    groups: str | None = None,
    order: str | None = None,
    fixed: Settings = None,
    weights: str | None = None,
    matrix: Settings = None,
    method: str | None = None,
    prior: str | None = None,
    draws: int = 4000,
    seed: int = 0,
    search: str = "auto",
    workers: int | None = None,
    plot: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Choose among models of one response.

    Args:
        models_and_data: The models, each a text or a file; then the data files, or - for standard input.
        criterion: aic, aicc, bic, mdl, cv, holdout, loo or evidence.
        folds: For cv: their number, by default 10, or a column that labels them.
        holdout: For holdout: the share of rows to test on, by default 0.25, or a column that is 1 on them.
        groups: A column whose groups are held out whole.
        order: A column of times, or row. Each fold then trains on the past.
        fixed: A parameter to hold, as NAME=VALUE. May be repeated.
        matrix: A known covariance matrix, as NAME=FILE. The file has no header. May be repeated.
        weights: A column that says how often each row occurred.
        method: As for fit; under loo and evidence, as for posterior.
        prior: flat or jeffreys, for the parameters that have no prior.
        draws: The size of each posterior sample.
        seed: Seeds the folds, the searches and the sampling.
        search: thorough tries several times as many starts.
        workers: The number of threads.
        plot: Write a picture of the scores to this .png, .svg or .pdf file.
        json: Print JSON.
    """
    refuse_options(models_and_data)
    if len(models_and_data) < 2:
        raise ModelError("Give the models and then the data: thetahat compare MODEL MODEL... DATA")
    check_outputs(models_and_data, plot=plot)
    models, data = list(models_and_data[:-1]), [models_and_data[-1]]
    while len(models) > 1 and names_table_file(models[-1]) and not models[-1].lower().endswith(_MAY_HOLD_A_MODEL):
        data.insert(0, models.pop())
    choice = compare_models(
        {name: model_text(model) for name, model in named_texts(models).items()},
        reading.tables(data),
        criterion,
        folds=int(folds) if folds and folds.isdecimal() else folds,
        holdout=None if holdout is None else number_or_text(holdout),
        groups=groups,
        order=order,
        fixed=settings(fixed, "--fixed"),
        weights=weights,
        matrices=matrix_files(matrix),
        method=method,
        prior=prior,
        draws=draws,
        seed=seed,
        search=search,
        workers=workers,
    )
    return show(choice, json, plot=plot)
