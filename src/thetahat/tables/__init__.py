"""Files, frames and arrays in; frames and CSV out."""

from thetahat.tables import packing  # noqa: F401  (it tells pickle how to treat a Table)
from thetahat.tables.output import make_frame, write_csv
from thetahat.tables.sources import read
from thetahat.tables.table import Table

__all__ = ["Table", "make_frame", "read", "write_csv"]
