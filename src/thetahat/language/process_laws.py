"""The laws that tie a latent's levels together: `u[row] ~ gp(sd, length, at=(x, y))` and `u[row] ~ arma(...)`."""

from __future__ import annotations

from thetahat.engine.graph import CONSTANT, GATHER, Expr
from thetahat.errors import suggestion
from thetahat.families.processes import GaussianProcess, LatentArma
from thetahat.families.traits import KernelForm
from thetahat.language.arma import check_constant_along, is_arma, order_for_arma, read_arma
from thetahat.language.binding import Binding
from thetahat.language.expressions import ExpressionReader
from thetahat.language.factor import Factor, Recording
from thetahat.language.processes import GP
from thetahat.language.syntax import Node
from thetahat.numerics.kernels import KERNELS

_ARGUMENTS = ("sd", "length", "at", "kernel")
_EXAMPLE = 'u[row] ~ gp(sd, length, at=(x, y), kernel="matern32")'


def is_process_law(statement: Node, binding: Binding) -> bool:
    """Whether a `~` statement calls gp, or gives a latent the law arma."""
    return statement.children[1].calls(GP) or (is_arma(statement) and statement.children[0].text in binding.indexed)


def process_law(reader: ExpressionReader, statement: Node) -> Factor:
    """The factor of such a statement."""
    return _arma_factor(reader, statement) if is_arma(statement) else _gp_factor(reader, statement)


def _arma_factor(reader: ExpressionReader, statement: Node) -> Factor:
    left, call = statement.children
    series, leaf = order_for_arma(reader, call), reader.all_levels(left)
    if leaf.op is not GATHER or not leaf.by_row:
        raise reader.error(f"A latent series has a value at every step, and none is fixed: {left.text}[row].", left)
    process = read_arma(reader, call)
    check_constant_along(reader, call, process, series)
    return Factor(str(left), Recording.EXACT, (leaf,), LatentArma(process, process.stationary_sd))


def _gp_factor(reader: ExpressionReader, statement: Node) -> Factor:
    left, call = statement.children
    leaf = reader.all_levels(left)
    if leaf.op is not GATHER or not leaf.by_row:
        message = f"gp describes a latent with a value for each row or level: {_EXAMPLE}; y ~ normal(m + u[row], noise)"
        raise reader.error(message, left)
    ordered, named = reader.arguments(call)
    given = dict(zip(_ARGUMENTS, ordered, strict=False)) | {name: node.children[1] for name, node in named.items()}
    if len(given) < len(call.children) or not set(_ARGUMENTS[:3]) <= given.keys() <= set(_ARGUMENTS):
        raise reader.error(f"gp takes an sd, a length, the points and a kernel, as in {_EXAMPLE}.", call)
    coordinates = _coordinates(reader, given["at"])
    lengths = tuple(_positive(reader, node, "length") for node in _listed(given["length"]))
    if len(lengths) not in (1, len(coordinates)):
        raise reader.error(f"gp takes one length, or one for each of its {len(coordinates)} axes.", given["length"])
    if any(length.by_row for length in lengths):
        raise reader.error("gp's length is the same at all points. To stretch an axis, transform it in at=.", call)
    lengths *= len(coordinates) // len(lengths)
    sd = _positive(reader, given["sd"], "sd", may_vanish=True)
    form = KernelForm(_kernel(reader, given.get("kernel")), sd, lengths, coordinates)
    return Factor(str(left), Recording.EXACT, (leaf,), GaussianProcess(form))


def _listed(node: Node) -> tuple[Node, ...]:
    return node.children if node.kind == "tuple" else (node,)


def _coordinates(reader: ExpressionReader, at: Node) -> tuple[Expr, ...]:
    found = tuple(map(reader.expr, _listed(at)))
    for node, coordinate in zip(_listed(at), found, strict=True):
        if not coordinate.by_row:
            hint = suggestion(node.text, reader.binding.table_headers) if node.is_name else ""
            raise reader.error(f"at= gives each point's place, but {node} holds no column.{hint}", node)
    return found


def _positive(reader: ExpressionReader, node: Node, name: str, may_vanish: bool = False) -> Expr:
    value = reader.expr(node)
    if value.op is CONSTANT and not (0 < value.number < float("inf") or (may_vanish and value.number == 0)):
        raise reader.error(f"gp needs {name} > 0, but it is {value.number:g}{reader.at_fixed_values}.", node)
    return value


def _kernel(reader: ExpressionReader, node: Node | None) -> str:
    if node is None:
        return "matern32"
    if node.kind != "string" or node.text not in KERNELS:
        names = ", ".join(f'"{name}"' for name in KERNELS)
        raise reader.error(f"gp's kernel is one of {names}, in quotes. The last is also called RBF or Gaussian.", node)
    return node.text
