"""What `information`, `design` and `audit` share: a model or a saved fit, and stated censoring."""

import os
from typing import Any

from thetahat.cli.common import model_text, number_or_text
from thetahat.errors import DataError, ModelError
from thetahat.fitting.result import Fit
from thetahat.report.files import load


def model_or_fit(model: str) -> str | Fit:
    """The fit in a .json file, or else the model text."""
    if not (model.lower().endswith(".json") and os.path.isfile(model)):
        return model_text(model)
    if not isinstance(saved := load(model), Fit):
        raise DataError(f"{model} holds a {type(saved).__name__}, not a fit.")
    return saved


def limits(censoring: str | None, bins: str | None) -> dict[str, Any]:
    """The options --censoring and --bins, as the functions take them."""
    ends = [number_or_text(end.strip()) if end.strip() else None for end in (censoring or "").split(",")]
    try:
        edges = None if bins is None else [float(edge) for edge in bins.split(",")]
    except ValueError:
        raise ModelError(f"--bins takes numbers between commas, not {bins!r}.") from None
    return {"censoring": ends[0] if len(ends) == 1 else tuple(ends), "bins": edges}
