"""The grammar of the model text. Parsing gives a tree of `Node`s and attaches no meaning to names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from thetahat.errors import ModelError

MAX_LENGTH = 100_000
MAX_DEPTH = 100

_GRAMMAR = r"""
start: statement? (_END statement?)*
?statement: expr TILDE expr                -> follows
          | LATENT expr TILDE expr         -> latent
          | DATA atom ("," atom)*          -> data
          | ORDER atom (BY atom ("," atom)*)? -> order
          | argument
?argument: expr EQUALS expr                -> assign
         | expr
?expr: sum (COMPARE sum)+                  -> compare
     | sum
?sum: product ((PLUS | MINUS) product)*
?product: interaction (TIMES interaction)*
?interaction: unary (COLON unary)*
?unary: MINUS unary                        -> negate
      | PLUS unary                         -> group
      | atom POWER unary                   -> power
      | atom
?atom: NUMBER                              -> number
     | STRING                              -> string
     | QUOTED                              -> quoted
     | NAME                                -> name
     | NAME OPEN (argument ("," argument)*)? ")" -> call
     | DOT                                 -> dot
     | NAME "[" expr ("," expr)* "]"       -> index
     | NAME "[" LABEL "]"                  -> labelled
     | OPEN expr BAR expr ")"              -> bar
     | OPEN expr ("," expr)* ","? ")"      -> group
     | "[" expr ("," expr)+ "]"            -> list

NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /[^\W\d][\w.]*/
STRING: /"[^"\n]*"|'[^'\n]*'/
QUOTED: /`[^`\n]+`/
// A coefficient's name, such as race=white:smoke or I(age^2), needs no quotes in square brackets.
LABEL.3: /(?<=\w\[)(?![ \t]*["'`])(?![^\[\],\n]*,[ \t]*["'`])[^\[\]\n]*([=|:]|\w\()[^\[\]\n]*(?=\])/
COLON: ":"
BAR: "||" | "|"
DOT: "."
COMPARE.2: /[<>=!]=|[<>]/
POWER.2: "^" | "**"
TIMES: "*" | "/"
PLUS: "+"
MINUS: "-"
TILDE: "~"
EQUALS: "="
OPEN: "("
_END: /[;\n]/
%declare DATA LATENT ORDER BY
%ignore /[^\S\n]+|#[^\n]*|\ufeff/
"""
#: The words that may open a statement. The grammar declares each in capitals.
_KEYWORDS = ("data", "latent", "order")
BAR_ADVICE = (
    "Write abs(x) for a size, max(a > 0, b > 0) for `or`, and linear(x + (1 | group)) or u[group] ~ normal(0, tau) "
    "for a random effect."
)
_CONTINUING = {"COMPARE", "POWER", "TIMES", "PLUS", "MINUS", "TILDE", "EQUALS", "COMMA", "COLON"}
_OPERANDS = {"NUMBER", "NAME", "QUOTED", "OPEN"}
#: What to say of a character that has no meaning here.
_STRAY = {
    **dict.fromkeys("`\"'", "This quote is never closed."),
    **dict.fromkeys("\u2212\u2013\u2014", "Write a minus as -."),
    **dict.fromkeys("\u00d7\u00b7\u22c5", "Write a product with *."),
    **dict.fromkeys("\u201c\u201d\u2018\u2019", 'Write quotes as ".'),
    **dict.fromkeys("\u2264\u2265", "Write <= or >=."),
    "\u223c": "Write it as ~.",
    "&": "For `and`, multiply the comparisons: (a > 0)*(b > 0).",
    "$": "A column goes by its name alone.",
    "%": "A column with such a name goes in `backquotes`.",
}


@dataclass(frozen=True, eq=False)
class Node:
    """A piece of the text. `kind` is the grammar's name for it, and `text` its name, literal or operators."""

    kind: str
    text: str
    position: int
    children: tuple[Node, ...] = ()
    depth: int = 0

    @property
    def operators(self) -> list[str]:
        """The operators between the children of a sum, product or comparison."""
        return self.text.split()

    @property
    def is_name(self) -> bool:
        """Whether it is a name, in backquotes or not."""
        return self.kind in ("name", "quoted")

    def calls(self, *names: str) -> bool:
        """Whether it is a call of one of these names."""
        return self.kind == "call" and self.text in names

    def comparisons(self) -> Iterator[tuple[Node, str, Node]]:
        """Each link of a chain such as a < b < c: its left side, operator and right side."""
        return zip(self.children, self.operators, self.children[1:], strict=False)

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in the order of the text."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))

    def __str__(self) -> str:
        parts = [f"({child})" if _needs_brackets(child, self) else str(child) for child in self.children]
        if self.kind == "index" and self.children[0].kind == "tuple":
            return f"{self.text}[{parts[0][1:-1]}]"
        if self.kind == "order":
            return f"order {parts[0]} by {', '.join(parts[1:])}" if parts[1:] else f"order {parts[0]}"
        if self.kind in ("sum", "product", "interaction", "compare"):
            pad = "" if self.kind in ("product", "interaction") else " "
            return parts[0] + "".join(
                f"{pad}{op}{pad}{part}" for op, part in zip(self.operators, parts[1:], strict=True)
            )
        return _FORMS.get(self.kind, "{0}").format(self.text, ", ".join(parts), *parts)


def _needs_brackets(child: Node, parent: Node) -> bool:
    both_operators = child.kind in _PRECEDENCE and parent.kind in _PRECEDENCE
    return both_operators and _PRECEDENCE[child.kind] <= _PRECEDENCE[parent.kind]


_PRECEDENCE = {"compare": 0, "sum": 1, "product": 2, "interaction": 3, "negate": 4, "power": 5}
_FORMS = {
    "string": '"{0}"',
    "quoted": "`{0}`",
    "call": "{0}({1})",
    "state_at": "{0}({3})",
    "index": "{0}[{1}]",
    "tuple": "({1})",
    "bar": "({2} {0} {3})",
    "negate": "-{1}",
    "power": "{2}^{3}",
    "assign": "{2} = {3}",
    "follows": "{2} ~ {3}",
    "latent": "latent {2} ~ {3}",
    "data": "data {1}",
}


def _branch(kind: str, text: str, position: int | None, children: tuple[Node, ...]) -> Node:
    depth = 1 + max((child.depth for child in children), default=0)
    if depth > MAX_DEPTH:
        raise too_deep(position)
    return Node(kind, str(text), position or 0, children, depth)


def too_deep(position: int | None, text: str | None = None) -> ModelError:
    """The error for nesting past the limit."""
    return ModelError(f"The model nests more than {MAX_DEPTH} levels deep, which is the limit.", text, position)


def _chain(kind: str, items: tuple[Any, ...]) -> Node:
    return _branch(kind, " ".join(items[1::2]), items[0].position, items[::2])


def _leaf(kind: str, token: Token, quoted: bool = False) -> Node:
    return Node(kind, token[1:-1] if quoted else str(token), token.start_pos or 0)


def _name(token: Token) -> Node:
    if not token.replace(".", "_").isidentifier():  # such as x², which would pass for a parameter
        raise ModelError(
            f"{token} is not a name. Write powers with ^, and put a column's name in `backquotes`.",
            position=token.start_pos,
        )
    return _leaf("name", token)


def _group(token: Token, *items: Node) -> Node:
    node = _branch("tuple", "", token.start_pos, items)
    return node if len(items) > 1 else replace(items[0], depth=node.depth)


def _index(name: Token, *items: Node) -> Node:
    index = items[0] if len(items) == 1 else _branch("tuple", "", items[0].position, items)
    return _branch("index", name, name.start_pos, (index,))


_RULES: dict[str, Any] = {
    "start": lambda *statements: statements,
    "follows": lambda left, _, right: Node("follows", "", left.position, (left, right)),
    "latent": lambda _, left, __, right: Node("latent", "", left.position, (left, right)),
    "assign": lambda left, _, right: _branch("assign", "", left.position, (left, right)),
    "data": lambda token, *names: Node("data", "", token.start_pos, names),
    "order": lambda token, time, *by: Node("order", "", token.start_pos, (time, *by[1:])),
    "compare": lambda *items: _chain("compare", items),
    "sum": lambda *items: _chain("sum", items),
    "product": lambda *items: _chain("product", items),
    "negate": lambda token, x: _branch("negate", "", token.start_pos, (x,)),
    "power": lambda base, _, exponent: _branch("power", "", base.position, (base, exponent)),
    "number": lambda token: _leaf("number", token),
    "string": lambda token: _leaf("string", token, quoted=True),
    "quoted": lambda token: _leaf("quoted", token, quoted=True),
    "name": _name,
    "call": lambda name, _, *args: _branch("call", name, name.start_pos, args),
    "index": _index,
    "labelled": lambda name, label: _index(name, _leaf("string", label)),
    "interaction": lambda *items: _chain("interaction", items),
    "bar": lambda token, left, bar, right: _branch("bar", bar, bar.start_pos, (left, right)),
    "dot": lambda token: _leaf("dot", token),
    "group": _group,
    "list": lambda *items: _branch("tuple", "", items[0].position, items),
}


class _Tree(Transformer[Token, Any]):
    def __default__(self, data: str, children: list[Any], meta: object) -> Any:
        return _RULES[data](*children) if data in _RULES else super().__default__(data, children, meta)  # type: ignore[no-untyped-call]


def _is_arrow(tokens: list[Token], at: int) -> bool:
    """Whether a < starts R's `<- `, which would pass for a bound."""
    if len(tokens) < at + 3 or tokens[at + 1] != "-":
        return False
    return tokens[at].end_pos == tokens[at + 1].start_pos and tokens[at + 1].end_pos != tokens[at + 2].start_pos


def _is_keyword(tokens: list[Token], at: int) -> bool:
    """Whether a statement's first word is a keyword. Unless a name follows, it is a name like any other."""
    return tokens[at] in _KEYWORDS and at + 1 < len(tokens) and tokens[at + 1].type in ("NAME", "QUOTED")


class _Lines(PostLex):
    """Joins a line to the next inside brackets or after an operator, and marks the keywords."""

    always_accept = ()

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens = list(stream)
        before = previous = "_END"
        opened: list[Token] = []
        for at, token in enumerate(tokens):
            if token in ("(", "["):
                opened.append(token)
                if len(opened) > MAX_DEPTH:
                    raise too_deep(token.start_pos)
            elif token in (")", "]") and opened:
                opened.pop()
            elif token == "\n" and (opened or previous in _CONTINUING):
                continue
            elif token == "<" and _is_arrow(tokens, at):
                raise ModelError("Define a name with =, not <-. A bound is written a < -1.", position=token.start_pos)
            elif opened and (token == ";" or token == "~"):
                break
            elif previous == "_END" and _is_keyword(tokens, at):
                token = token.update(type=token.upper())
            elif token == "by" and before == "ORDER":
                token = token.update(type="BY")
            before, previous = previous, token.type
            yield token
        if opened:
            raise ModelError(f"This {opened[-1]} is never closed.", position=opened[-1].start_pos)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", postlex=_Lines(), transformer=_Tree())


def _advice(token: Token, text: str) -> str:
    """The likely cause of a token that is out of place."""
    before = text[: token.start_pos].rstrip()
    if token.type in _OPERANDS:
        return "Is a *, a comma or a ; missing? A column with spaces goes in `backquotes`."
    if token == "=":
        return "To compare, write ==, <= or >=."
    if token.type == "BAR":
        return BAR_ADVICE
    if token == "[" and before.endswith("]"):
        return "Several indices share one pair of brackets: m[wool, tension]."
    if token == ",":
        return "Statements are separated by ;. Count columns go in brackets: (a, b, c) ~ multinomial(p)."
    return ""


@lru_cache(maxsize=128)
def parse(text: str) -> tuple[Node, ...]:
    """The statements of a text."""
    if len(text) > MAX_LENGTH:
        raise ModelError(f"The model has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    try:
        statements: Any = _parser().parse(text)
    except ModelError as error:
        raise ModelError(error.message, text, error.position) from None
    except UnexpectedCharacters as error:
        message = f"Syntax error: unexpected {error.char!r}. {_STRAY.get(error.char, '')}".rstrip()
        raise ModelError(message, text, error.pos_in_stream) from None
    except UnexpectedToken as error:
        token = error.token
        if token.type == "$END":
            raise ModelError("Syntax error: the text ends too soon.", text, len(text.rstrip())) from None
        message = f"Syntax error: unexpected {str(token)!r}. {_advice(token, text)}".rstrip()
        raise ModelError(message, text, token.start_pos) from None
    return tuple(statements)
