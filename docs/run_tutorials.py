"""A hook for MkDocs. It runs each tutorial's code, and puts what that prints and draws under each block.

A comment `<!-- assert ... -->` ties the prose before it to the results. If it is false the build fails, as it does on
an exception or a grave finding.
"""

import ast
import contextlib
import io
import re
import warnings
from itertools import count
from pathlib import PurePosixPath

from matplotlib import pyplot
from matplotlib.figure import Figure
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

from thetahat import FitWarning

CODE = re.compile(r"^```python\n(?P<block>.*?)^```\n|^<!-- assert (?P<claim>[^\n]*) -->\n", re.DOTALL | re.MULTILINE)
DOTS_PER_INCH = 130

pyplot.switch_backend("agg")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Give the tutorials their output."""
    for page in files.documentation_pages():
        if page.src_uri.startswith("tutorials/"):
            page.content_string = with_output(page, files, config)
    return files


def with_output(page: File, files: Files, config: MkDocsConfig) -> str:
    """The page's text with each block's output. Its pictures are added to the files."""
    path = PurePosixPath(page.src_uri)
    names = {"__name__": "__main__"}
    numbers = count(1)

    def completed(code: re.Match[str]) -> str:
        printed, last = run(code["block"] or code["claim"], names, page.src_uri)
        if code["claim"]:
            if not last:
                raise PluginError(f"{path}: the prose relies on {code['claim']}, which is false.")
            return ""
        text = code[0] + (f"\n```{{.text .output .no-copy}}\n{printed}```\n" if printed else "")
        if isinstance(last, Figure):
            picture = path.with_name(f"{path.stem}-{next(numbers)}.png")
            files.append(File.generated(config, str(picture), content=as_png(last)))
            text += f"\n![The figure that the code above draws]({picture.name})\n"
        return text

    return CODE.sub(completed, page.content_string)


def run(code: str, names: dict[str, object], source: str) -> tuple[str, object]:
    """What a block prints, and the value of its last line, as a notebook would show it."""
    module = ast.parse(code)
    last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        warnings.catch_warnings(action="error", category=FitWarning),
    ):
        exec(compile(module, source, "exec"), names)
        value = eval(compile(ast.fix_missing_locations(ast.Expression(last)), source, "eval"), names)
    return printed.getvalue(), value


def as_png(figure: Figure) -> bytes:
    """The figure as a file's content. The figure is closed."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=DOTS_PER_INCH)
    pyplot.close(figure)
    return content.getvalue()
