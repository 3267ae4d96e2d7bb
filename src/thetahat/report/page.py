"""One self-contained HTML page, or a piece for a notebook, made of blocks. All text is escaped, and nothing runs."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from thetahat.findings import Finding
from thetahat.report.files import FilePath, write_atomically
from thetahat.report.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Block:
    """A part of a page. The functions below make them."""

    kind: str
    content: Any
    caption: str = ""


def section(title: str) -> Block:
    """A heading."""
    return Block("section", title)


def paragraph(text: str) -> Block:
    """Running text."""
    return Block("paragraph", text)


def code(text: str) -> Block:
    """Text that keeps its layout, such as a model."""
    return Block("code", text)


def table(rows: Sequence[Sequence[str]], caption: str = "") -> Block:
    """A table whose first row is its header, and whose first column names the rows."""
    return Block("table", rows, caption)


def facts(pairs: Iterable[tuple[str, str]]) -> Block:
    """Short named values."""
    return Block("facts", list(pairs))


def findings(found: Iterable[Finding]) -> Block:
    """The findings, or a line that says there are none."""
    return Block("findings", list(found))


def figure(drawn: Figure, caption: str) -> Block:
    """A picture, held in the page itself. Draw it inside `canvas.offscreen()`."""
    from thetahat.report.canvas import picture

    return Block("figure", base64.b64encode(picture(drawn, "svg")).decode("ascii"), caption)


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("thetahat.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def fragment(blocks: Iterable[Block]) -> str:
    """The blocks as HTML for `_repr_html_`."""
    return _templates().get_template("blocks.html").render(blocks=list(blocks))


def write_page(path: FilePath, title: str, blocks: Iterable[Block]) -> None:
    """Write the blocks as a whole page, atomically."""
    write_atomically(path, _templates().get_template("page.html").render(title=title, blocks=list(blocks)))
