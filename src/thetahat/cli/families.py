"""`thetahat families`."""

from thetahat.cli.common import Switch, json_text, say
from thetahat.errors import ModelError
from thetahat.families import COMBINATORS, FAMILIES
from thetahat.families.vector_registry import VECTORS
from thetahat.language.vocabulary import no_family
from thetahat.report.text import grid


def _facts(name: str) -> dict[str, str]:
    if name in COMBINATORS:
        return {"call": COMBINATORS[name].signature, "group": "combinators", "meaning": COMBINATORS[name].summary}
    if vector := VECTORS.get(name):
        facts = {"call": vector.signature, "group": "vectors", "meaning": vector.formula}
        return facts | {"example": vector.example, "scipy": vector.scipy, "R": vector.r}
    family = FAMILIES[name]
    return {
        "call": family.signature,
        "group": family.group,
        "meaning": family.formula,
        "other calls": ", ".join(family.other_signatures),
        "scipy": family.scipy,
        "R": family.r,
    }


def families(name: str | None = None, /, *, json: Switch = False) -> int:
    """List the families and combinators, or describe one.

    Args:
        name: A family, for its other spellings and its match in scipy and R.
        json: Print JSON.
    """
    known = [*FAMILIES, *VECTORS, *COMBINATORS]
    if name is not None and name not in known:
        raise ModelError(no_family(name))
    facts = {each: _facts(each) for each in ([name] if name else known)}
    if json:
        say(json_text(facts))
    elif name:
        say("\n".join(grid([[f"{key}:", text] for key, text in facts[name].items() if text], left=2)))
    else:
        rows = [[each["group"], each["call"], each["meaning"]] for each in facts.values()]
        say("\n".join(grid(rows, left=3)))
    return 0
