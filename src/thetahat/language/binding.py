"""Which names of a model text are columns. This needs only the table's headers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from thetahat.errors import nearest, suggestion
from thetahat.language.statements import CONSTANTS as CONSTANTS
from thetahat.language.statements import Statements, dependencies, references
from thetahat.language.syntax import Node
from thetahat.language.vector_text import group_of, is_vector, lone_name, named_labels

ROW = "row"
_SUMMARIES = ("quantile", "cdf", "survival", "mean", "sd")
_EULER = ("e is fitted as a parameter. For the exponential function, write exp(...).",)


@dataclass(frozen=True, eq=False)
class Binding:
    """A model text, sorted into kinds of statement, with its names matched to columns."""

    text: str
    #: The `~` statements, the bounds, and the definitions (each after those that it uses).
    laws: tuple[Node, ...]
    bounds: tuple[Node, ...]
    definitions: dict[str, Node]
    #: Name in the text -> header in the table.
    columns: dict[str, str]
    #: The other names, in order of appearance: parameters and latents.
    unknowns: tuple[str, ...]
    #: Indexed name -> the headers that index it (ROW for `u[row]`).
    indexed: dict[str, tuple[str, ...]]
    #: Headers read as numbers, and as labels.
    numeric: tuple[str, ...]
    labelled: tuple[str, ...]
    #: Headers in which an empty cell has a meaning, and in which an infinity has.
    open_ended: frozenset[str]
    limiting: frozenset[str]
    #: Remarks on parameters that are spelt nearly like an unused column.
    notes: tuple[str, ...]
    #: "(a, b, c)" -> the headers that follow one vector family, and those groups whose rows are compositions.
    groups: dict[str, tuple[str, ...]]
    compositions: tuple[str, ...]
    #: A header that follows `categorical` -> the labels that the text names, whether they occur or not.
    categories: dict[str, tuple[str, ...]]
    #: The indexed names whose elements are probabilities that add up to 1.
    simplexes: frozenset[str]

    def names_under(self, node: Node) -> set[str]:
        """The columns and unknowns that a piece of the text depends on."""
        return {name.text for name in dependencies([node], self.definitions)}


def bind(text: str, headers: Sequence[str] | None, reserved: Iterable[str] = ()) -> Binding:
    """Match a text to a table's headers, less those `reserved` for another use.

    With no table (None), the columns are the declared, quoted, indexing and response names, as they are spelt.
    """
    return _bind(text, None if headers is None else tuple(headers), frozenset(reserved))


@lru_cache(maxsize=128)
def _bind(text: str, headers: tuple[str, ...] | None, reserved: frozenset[str]) -> Binding:
    return _Binder(text, headers, reserved).binding()


def response_names(text: str) -> list[str]:
    """The names that must be columns because they are observed, and the declared ones."""
    return list(_response_names(text))


@lru_cache(maxsize=128)
def _response_names(text: str) -> dict[str, None]:
    return dict.fromkeys(node.text for node in Statements(text).required())


class _Binder(Statements):
    def __init__(self, text: str, headers: Sequence[str] | None, reserved: frozenset[str]) -> None:
        super().__init__(text)
        self.headers, self.reserved = headers, reserved
        self.columns: dict[str, str] = {}

    def _require(self, name: Node, hint: str = "") -> None:
        """Bind a name that must be a column, ignoring case and outer spaces."""
        wanted = name.text.strip()
        if self.headers is None or wanted in self.headers:
            self.columns[name.text] = wanted
            return
        matches = [header for header in self.headers if header.casefold() == wanted.casefold()]
        if len(matches) > 1:
            raise self.error(f"{wanted} could be the column {' or '.join(matches)}. Spell it as one of them.", name)
        if not matches:
            raise self.error(f"The data have no column {wanted}.{suggestion(wanted, self.headers)}{hint}", name)
        self.columns[name.text] = matches[0]

    def _bind_vectors(self) -> tuple[dict[str, dict[str, None]], dict[Node, str]]:
        """The names of the vector families' vectors, with what indexes them; and what each such line observes."""
        vectors: dict[str, dict[str, None]] = {}
        observed = {}
        for law in filter(is_vector, self.laws):
            left, right = law.children
            if left.kind != "tuple" and right.text == "dirichlet":
                continue
            for response in left.children or (left,):
                self._require(response)
            headers = self._headers(left.children or (left,))
            if len(set(headers)) < len(headers):
                raise self.error(f"{left} names a column twice.", left)
            observed[law] = group_of(headers) if left.kind == "tuple" else headers[0]
            name = lone_name(law)
            if name is None or name.text in self.definitions or name.text in CONSTANTS:
                continue
            if name.text in (self.columns if self.declared else self.headers or ()):
                raise self.error(f"{name} is a column, but {right.text} needs a new name for its vector.", name)
            vectors.setdefault(name.text, {})[observed[law]] = None
        return vectors, observed

    def _simplexes(self, indexed: Collection[str]) -> frozenset[str]:
        names = []
        for law in filter(is_vector, self.laws):
            left, right = law.children
            if left.kind != "tuple" and right.text == "dirichlet":
                if left.text not in indexed:
                    raise self.error(
                        f"dirichlet describes a vector, and {left} is none. Write (a, b, c) ~ dirichlet(alpha) for "
                        "columns, or p ~ dirichlet(1) beside x ~ categorical(p) for a prior.",
                        left,
                    )
                names.append(left.text)
            elif "dirichlet" not in right.text and (name := lone_name(law)):
                names.append(name.text)
        return frozenset(name for name in names if name in indexed and name not in self.definitions)

    def _indexed(self, names: list[Node], found: dict[str, dict[str, None]]) -> dict[str, tuple[str, ...]]:
        """Bind the columns in square brackets. Any other name there is a level, as in b[north]."""
        picks = [n for n in names if n.kind == "index" and n.children[0].kind in ("name", "quoted")]
        grouped = {name for name, indices in found.items() if not indices.keys() <= set(self.columns.values())}
        for node in sorted(picks, key=lambda n: n.children[0].text not in (self.headers or ())):
            index = node.children[0]
            if node.text in grouped:  # in p[a], the column a is a category
                continue
            if index.text == ROW and ROW not in (self.headers or ()):
                found.setdefault(node.text, {})[ROW] = None
            elif index.text in self.columns or index.text in (self.headers or ()) or node.text not in found:
                self._require(index)
                found.setdefault(node.text, {})[self.columns[index.text]] = None
        return {name: tuple(headers) for name, headers in found.items()}

    def binding(self) -> Binding:
        roots = [s.children[1] if s.kind == "assign" else s for s in self.statements if s.kind != "data"]
        names = [name for root in roots for name in references(root)]
        lefts = [law.children[0] for law in self.laws]
        computed = self.dependencies(
            left for left in lefts if left.kind in ("sum", "product") or left.text in self.definitions
        )
        for name in self.required() + [name for name in names if name.kind == "quoted"]:
            self._require(name, " The left of ~ holds data alone: parameters go on the right." * (name in computed))
        defined_levels = [s.children[0] for s in self.definitions.values() if s.children[0].kind == "index"]
        vectors, observed = self._bind_vectors()
        indexed = self._indexed(names + defined_levels, vectors)
        simplexes = self._simplexes(indexed)
        indices = {name.children[0] for name in names if name.kind == "index"}
        names = [n for n in names if n not in indices and (n.kind == "quoted" or n.text not in self.definitions)]
        for name in names:
            if not self.declared and name.kind == "name" and name.text in (self.headers or ()):
                self.columns.setdefault(name.text, name.text)
        for name in names:
            if name.kind != "index" and name.text in indexed and name.text in self.columns:
                raise self.error(f"{name.text} is both a column and an indexed parameter. Rename the parameter.", name)

        unknowns: dict[str, Node] = {}
        for name in names:
            if name.kind == "index" or name.text not in self.columns.keys() | CONSTANTS.keys():
                unknowns.setdefault(name.text, name)
        notes = self._near_misses([name for name in unknowns.values() if name.kind == "name"])
        self._check_used(unknowns)

        nodes = [node for root in roots for node in root.walk()]
        comparisons = [n for n in nodes if n.kind == "compare" and any(c.kind == "string" for c in n.children)]
        compared = [child for node in comparisons for child in node.children if child.kind in ("name", "quoted")]
        calls = [n for n in nodes if n.kind == "call" and n.text in _SUMMARIES]
        described = [n for call in calls for n in call.children[:1] if self.columns.get(n.text) in observed.values()]
        labelling = [law for law in observed if law.children[1].text == "categorical"]
        compared += [law.children[0] for law in labelling]
        unread = {*compared, *described}
        categories = {observed[law]: named_labels(law) for law in labelling}
        for law in filter(is_vector, self.laws):
            if law not in observed and (index := indexed[law.children[0].text][0]) in categories:
                categories[index] += named_labels(law)
        labelled = [h for hs in indexed.values() for h in hs if h in self.columns.values()] + self._headers(compared)
        ends = [c for n in nodes if n.kind == "call" and n.text == "between" for c in n.children]
        limits = [c for n in nodes if n.kind == "call" and n.text == "truncated" for c in n.children[1:]]
        return Binding(
            text=self.text,
            laws=self.laws,
            bounds=self.of("compare"),
            definitions=self.definitions,
            columns=self.columns,
            unknowns=tuple(unknowns),
            indexed=indexed,
            numeric=tuple(dict.fromkeys(self._headers(n for n in names if n not in unread))),
            labelled=tuple(dict.fromkeys(labelled)),
            open_ended=frozenset(self._headers(self.dependencies(ends))) - self._needed(),
            limiting=frozenset(self._headers(self.dependencies(ends + limits))),
            notes=notes
            + _EULER * any(n.kind == "power" and n.children[0].text == "e" for n in nodes) * ("e" in unknowns),
            groups={
                i: tuple(self._headers(law.children[0].children)) for law, i in observed.items() if i not in categories
            },
            compositions=tuple(index for law, index in observed.items() if law.children[1].text == "dirichlet"),
            categories={header: tuple(labels) for header, labels in categories.items()},
            simplexes=simplexes,
        )

    def _needed(self) -> set[str]:
        """The headers whose values are used as they are. Inside density(...), a line's own left side is a variable."""
        needed: set[str] = set()
        for left, right in (law.children for law in self.laws):
            own, used = (set(self._headers(self.dependencies([side]))) for side in (left, right))
            binned = left.kind == "call" and left.text == "between"
            integrated = any(node.kind == "call" and node.text == "density" for node in right.walk())
            needed |= own | used if not binned else used - own if integrated else used
        return needed

    def _headers(self, names: Iterable[Node]) -> list[str]:
        return [self.columns[name.text] for name in names if name.kind != "index" and name.text in self.columns]

    def _near_misses(self, parameters: list[Node]) -> tuple[str, ...]:
        if self.declared:
            return ()
        taken = self.reserved | set(self.columns.values())
        unused = {header.casefold(): header for header in self.headers or () if header not in taken}
        notes = []
        for name in parameters:
            if header := unused.get(name.text.casefold()):
                raise self.error(
                    f"{name.text} differs from the column {header} only in case. If you mean the column, spell it "
                    f"{header}. If {name.text} is a parameter, rename it or list the columns: "
                    f"data {', '.join(self.columns)}",
                    name,
                )
            if len(name.text) > 2 and (header := nearest(name.text, unused.values(), cutoff=0.75)):
                notes.append(f"{name.text} is fitted as a parameter. Did you mean the unused column {header}?")
        return tuple(notes)

    def _check_used(self, unknowns: dict[str, Node]) -> None:
        used = {name.text for name in self.dependencies(law.children[1] for law in self.laws)}
        for name, node in unknowns.items():
            if name not in used:
                known = [*(other for other in unknowns if other in used), *self.definitions, *(self.headers or ())]
                message = f"{name} is not a column, and no family's arguments depend on it, so it cannot be estimated."
                raise self.error(message + suggestion(name, known), node)
