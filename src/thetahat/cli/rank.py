"""`thetahat rank`."""

from thetahat.cli.cluster import connected
from thetahat.cli.common import DataPath, Switch, number_or_text, show
from thetahat.cli.outputs import check_outputs
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.selection.rank import rank as rank_families


def rank(
    data: DataPath,
    column: str | None = None,
    /,
    *,
    criterion: str = "bic",
    weights: str | None = None,
    low: str | None = None,
    high: str | None = None,
    counts: bool | None = None,
    trials: str | None = None,
    shifted: Switch = False,
    mixtures: Switch = False,
    families: str | None = None,
    seed: int = 0,
    search: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    plot: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Rank every family that suits a column.

    Args:
        data: A CSV, TSV, Excel or Parquet file, or - for standard input.
        column: A column, or censored(t, event), between(lo, hi) or rounded(y, step). Needed if there are several.
        criterion: aic, aicc, bic, mdl, cv or holdout.
        weights: A column that says how often each row occurred.
        low: The data are truncated: a value below this number, or column, would not be in them.
        high: Nor would one above this.
        counts: Rank the families of counts, or the continuous ones. By default the values decide.
        trials: The number of trials behind each count, or its column.
        shifted: Also try positive families with a free threshold.
        mixtures: Also try mixtures of two members of a family.
        families: The families to try, between commas.
        seed: Seeds the searches, the folds and the tests of fit.
        search: thorough tries several times as many starts.
        workers: The number of threads.
        scheduler: The address of a Dask scheduler, whose workers then share the families.
        plot: Write a picture of the leaders to this .png, .svg or .pdf file.
        json: Print JSON.
    """
    check_outputs([data], plot=plot)
    least, most = (None if end is None else number_or_text(end) for end in (low, high))
    with connected(workers, scheduler) as pool:
        choice = rank_families(
            reading.table(data),
            column,
            criterion=criterion,
            weights=weights,
            truncated=None if low is None and high is None else (least, most),
            counts=counts,
            trials=int(trials) if trials and trials.isdecimal() else trials,
            shifted=shifted,
            mixtures=mixtures,
            families=None if families is None else [name.strip() for name in families.split(",")],
            seed=seed,
            search=search,
            workers=pool,
        )
    return show(choice, json, plot=plot)
