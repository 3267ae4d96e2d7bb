"""A model text whose names are matched to columns."""

from dataclasses import dataclass, field

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import GATHER, Expr, column_names, unknowns
from thetahat.errors import ModelError
from thetahat.language.chains import HiddenChain
from thetahat.language.covariance import BlockLabels, free_covariances
from thetahat.language.joins import Join
from thetahat.language.linear.coding import Coding
from thetahat.language.linear.formula import Formula
from thetahat.language.linear.smooths import SmoothBasis
from thetahat.language.linear.splines import Knots
from thetahat.language.multi_normal import describes_latents
from thetahat.language.parameter import Parameter
from thetahat.language.series import SeriesOrder
from thetahat.language.statements import dependencies
from thetahat.language.syntax import Node
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Levels, codes_of

#: The index of `u[row]`, unless the table has a column of that name.
ROW = "row"
#: The function that gives a mean over the rows.
AVERAGE = "average"


@dataclass(frozen=True, eq=False)
class Binding:
    """A model text, sorted into kinds of statement, with its names matched to columns."""

    text: str
    #: Name in the text -> header in the table.
    columns: dict[str, str]
    #: The other names, in order of appearance: parameters and latents.
    unknowns: tuple[str, ...]
    #: Indexed name -> the headers that index it (ROW for `u[row]`).
    indexed: dict[str, tuple[str, ...]]
    #: Headers read as numbers, and as labels.
    numeric: tuple[str, ...]
    labelled: tuple[str, ...]
    #: The `~` statements, the bounds, and the definitions (each after those that it uses).
    factor_statements: tuple[Node, ...] = ()
    bounds: tuple[Node, ...] = ()
    definitions: dict[str, Node] = field(default_factory=dict)
    #: Headers in which an empty cell has a meaning, and in which an infinity has.
    open_ended: frozenset[str] = frozenset()
    limiting: frozenset[str] = frozenset()
    #: Remarks on the text. Each begins with the name that it is about.
    notes: tuple[str, ...] = ()
    #: "(a, b, c)" -> the headers that follow one vector family, and those groups whose rows are compositions.
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    compositions: tuple[str, ...] = ()
    #: A header whose labels are a response -> the labels that the text names, whether they occur or not.
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Those of them whose labels are ordered -> the name of their cuts.
    ordinals: dict[str, str] = field(default_factory=dict)
    #: The indexed names whose elements are probabilities that add up to 1.
    simplexes: frozenset[str] = frozenset()
    #: The name of some free covariance matrices -> their variables. Its parameters index themselves, by `groups`.
    covariances: dict[str, list[BlockLabels]] = field(default_factory=dict)
    #: The headers that follow one multi_normal, and those of them whose empty cells are integrated out.
    joint: tuple[tuple[str, ...], ...] = ()
    optional: frozenset[str] = frozenset()
    #: The known covariance matrices that the text names. Each has a row for each of the table's.
    matrices: dict[str, Array] = field(default_factory=dict)
    #: The responses that only some of several tables have.
    partial: frozenset[str] = frozenset()
    #: The header of the counts, if the rows are the bins of `extended`.
    counts: str | None = None
    #: The header of each column that is made by joining the labels of others.
    joins: dict[str, Join] = field(default_factory=dict)
    #: Whether the text calls the built-in average, which reads the rows.
    averages: bool = False
    #: What the `order` statement says, if there is one.
    series: SeriesOrder | None = None
    #: The hidden Markov chains. Each indexes parameters, by `groups`.
    chains: dict[str, HiddenChain] = field(default_factory=dict)
    #: Each call of linear; the table's headers and those reserved, on which a dot depends; and the headers that stand
    #: alone in a formula, those of them that hold text, and all that are factors there.
    formulas: dict[Node, Formula] = field(default_factory=dict)
    table_headers: tuple[str, ...] = ()
    reserved: frozenset[str] = frozenset()
    bare_columns: tuple[str, ...] = ()
    text_columns: frozenset[str] = frozenset()
    factor_columns: tuple[str, ...] = ()
    #: What the levels and the rows add: each formula's coefficients, by their name; and by their
    #: `basis_name`, each spline's knots and each smooth's basis.
    codings: dict[str, Coding] = field(default_factory=dict)
    knots: dict[str, Knots] = field(default_factory=dict)
    smooths: dict[str, SmoothBasis] = field(default_factory=dict)

    @property
    def covariance_parameters(self) -> dict[str, Parameter]:
        """The standard deviations and the correlations of the free covariance matrices."""
        every = (free_covariances(name, blocks).parameters for name, blocks in self.covariances.items())
        return {unknown.name: unknown for unknowns in every for unknown in unknowns}

    def names_under(self, node: Node) -> set[str]:
        """The columns and unknowns that a piece of the text depends on."""
        return {name.text for name in dependencies([node], self.definitions)}

    def is_prior(self, statement: Node) -> bool:
        """Whether a `~` statement has an unknown on its left."""
        left = statement.children[0]
        may_be_unknown = left.kind == "index" or (left.kind == "name" and left.text not in self.columns)
        return describes_latents(statement) or (may_be_unknown and left.text in self.unknowns)


def binding_of_graphs(roots: list[Expr], first: list[str], levels: Levels, text: str) -> Binding:
    """The columns and unknowns of some graphs, as a binding without statements. The unknowns begin with `first`."""
    coded = {codes_of(header): header for header in levels}
    used = column_names(roots)
    numeric = tuple(name for name in used if name not in coded)
    labelled = tuple(coded[name] for name in used if name in coded)
    indexed: dict[str, tuple[str, ...]] = {}
    for leaf in unknowns(roots):
        if leaf.op is GATHER:
            header = [coded[name] for name in column_names([leaf]) if name in coded]
            indexed[leaf.name] = (*indexed.get(leaf.name, ()), *header)
    for name, headers in indexed.items():
        if not headers:
            raise ModelError(f"{name} is indexed, but by no column that `levels` lists.")
    return Binding(
        text=text,
        columns={header: header for header in (*numeric, *labelled)},
        unknowns=tuple(dict.fromkeys([*first, *names_in(*roots)])),
        indexed=indexed,
        numeric=numeric,
        labelled=labelled,
    )
