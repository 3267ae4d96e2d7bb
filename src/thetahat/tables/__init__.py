"""Files, frames and arrays in; frames out."""

from thetahat.tables.output import make_frame
from thetahat.tables.sources import read
from thetahat.tables.table import Table

__all__ = ["Table", "make_frame", "read"]
