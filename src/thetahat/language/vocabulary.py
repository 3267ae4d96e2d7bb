"""What the families' names in a text imply for its syntax, before any name is bound."""

from collections.abc import Collection, Sequence

from thetahat import families
from thetahat.errors import ModelError, suggestion
from thetahat.families.ordinal import LINKS
from thetahat.families.traits import Event
from thetahat.families.vector_registry import VECTORS, Vector
from thetahat.language.multi_normal import LKJ, MULTI_NORMAL, is_multi_normal
from thetahat.language.ordinal import is_ordinal
from thetahat.language.syntax import Node

#: With one argument it is a combinator, and with more a function of a response.
HAZARD = "hazard"
#: What other tools call the families.
_ELSEWHERE = {
    **dict.fromkeys(("n", "norm", "dnorm", "gauss", "gaussian"), "normal"),
    **dict.fromkeys(("t", "dt"), "student_t"),
    **dict.fromkeys(("nb", "negbin", "nbinom", "dnbinom"), "negative_binomial"),
    **dict.fromkeys(("exp", "expon", "dexp"), "exponential"),
    **dict.fromkeys(("u", "unif", "dunif"), "uniform"),
    **dict.fromkeys(("mvn", "mvnorm", "dmvnorm", "dmnorm", "mvnormal", "multivariate_normal"), MULTI_NORMAL),
    **dict.fromkeys(("ordered_logistic", "ordinal", "cumulative", "polr", "ologit"), "ordered_logit"),
    **dict.fromkeys(("ar", "ar1", "ma", "arima", "sarima", "sarimax"), "arma"),
    **dict.fromkeys(("hmm", "markov_chain", "hidden_markov"), "markov"),
    **dict.fromkeys(("gp", "gaussian_process"), "gp"),
    "dpois": "poisson",
    "dlnorm": "lognormal",
    "genextreme": "gev",
    "genpareto": "gpd",
}


def is_family(node: Node) -> bool:
    """Whether a node calls a family or a combinator."""
    if node.calls(HAZARD):
        return sum(child.kind != "assign" for child in node.children) < 2
    known = node.text in families.FAMILIES or node.text in families.COMBINATORS or node.text in VECTORS
    return node.kind == "call" and known


def no_family(name: str, own: Collection[str] = ()) -> str:
    """The message for an unknown family. `own` names the user's."""
    known = [*own, *families.FAMILIES, *VECTORS, *families.COMBINATORS, MULTI_NORMAL, LKJ, "arma", "markov", "gp"]
    return f"There is no family {name}.{suggestion(_ELSEWHERE.get(name.casefold(), name), known)}"


def takes_response(node: Node) -> bool:
    """Whether a node calls a combinator whose first argument is an expression of the response, not a family."""
    return node.calls("density", HAZARD) and is_family(node)


def absorbs_intercept(node: Node) -> bool:
    """Whether a node calls a family whose own parameters stand in for the intercept of its first argument."""
    return node.calls(*VECTORS) and VECTORS[node.text].absorbs_intercept


def is_vector(statement: Node) -> bool:
    """Whether a `~` statement has a vector family."""
    return statement.children[1].calls(*VECTORS)


def vector_family(statement: Node) -> Vector:
    """The vector family of a `~` statement."""
    return VECTORS[statement.children[1].text]


def is_vector_prior(statement: Node) -> bool:
    """Whether a `~` statement is the prior of a vector of probabilities, as in p ~ dirichlet(1)."""
    return (
        is_vector(statement)
        and vector_family(statement).event is Event.COMPOSITION
        and statement.children[0].kind != "tuple"
    )


def group_of(headers: Sequence[str]) -> str:
    """The name of some columns that follow a vector family together. It indexes their vectors, as a header does."""
    return f"({', '.join(headers)})"


def lone_name(statement: Node) -> Node | None:
    """The name that is a vector family's only argument: p, in x ~ categorical(p), (p=p) or (p[x])."""
    left, call = statement.children
    if len(call.children) != 1:
        return None
    only = call.children[0]
    if only.kind == "assign":
        only = only.children[1]
    by_label = only.kind == "index" and only.children[0].text == left.text
    return only if only.kind == "name" or by_label else None


def named_labels(statement: Node) -> list[str]:
    """The categories that a vector family's arguments name, as in dirichlet(A=1, B=2)."""
    arguments = statement.children[1].children
    if is_ordinal(statement):
        return [level.text for level in arguments[2:]]
    if len(arguments) < 2:
        return []
    return [argument.children[0].text for argument in arguments if argument.kind == "assign"]


def check_vector_form(statement: Node, text: str, definitions: Collection[str]) -> None:
    """Refuse a vector family inside another, and a left side that does not suit the family."""
    left, right = statement.children
    for node in right.walk():
        if node is not right and node.calls(*VECTORS) and not node.calls(*LINKS):  # these may be the user's functions
            message = f"{node.text} is a vector family, which stands alone on the right of ~. No combinator takes one."
            raise ModelError(message, text, node.position)
    if not is_vector(statement):
        if left.kind == "tuple" and not is_multi_normal(statement):
            *others, last = (name for name, family in VECTORS.items() if family.event is not Event.LABEL)
            message = f"Several columns together follow {MULTI_NORMAL}, {', '.join(others)} or {last}."
            raise ModelError(f"{message} For other families, write one line for each.", text, left.position)
        return

    family = vector_family(statement)
    names = left.children if left.kind == "tuple" else (left,)
    are_columns = all(name.kind == "quoted" or (name.kind == "name" and name.text not in definitions) for name in names)
    observed = are_columns and (left.kind != "tuple") == (family.event is Event.LABEL)
    prior = family.event is Event.COMPOSITION and left.kind in ("name", "index") and left.text not in definitions
    if (observed or prior) and statement.kind != "latent":
        return
    described = "one column of labels" if family.event is Event.LABEL else "two or more columns, by name"
    message = f"{right.text} describes {described}: write {family.example}."
    if left.is_name and not observed:
        message += " For one column of labels, write x ~ categorical(p)."
    raise ModelError(message, text, left.position)
