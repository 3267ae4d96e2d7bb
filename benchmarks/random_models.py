"""Random curves: peaks, waves, decays and sigmoids, combined by sums, products, ratios and outer functions.

Each model is written in three equal spellings, which share its data. In every fourth model the last spelling is a
Python function that cannot be traced, and in another fourth it has a latent for each of several groups.
"""

import re
from functools import cache

import numpy as np
from problems import Case, Dice

SPELLINGS = 3
#: What a curve's text means to NumPy.
_NAMES = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "arctan", "pi")}


@cache
def _compiled(text):
    return compile(text.replace("^", "**"), "curve", "eval")


def evaluated(text, values):
    return eval(_compiled(text), {"__builtins__": {}, **_NAMES}, values)


# A shape gives its spellings: a text of size about 1, its true values, and any bounds. "#" becomes its number.


def gaussian(dice, span):
    c, w = span * dice.flat(0.1, 0.9), span * dice.size(0.025, 0.15)
    return [
        ("exp(-((x - c#)/w#)^2/2)", {"c#": c, "w#": w}, []),
        ("exp(-q#*(x - c#)^2)", {"q#": 0.5 / w**2, "c#": c}, []),
        ("exp(-(c# - x)^2/(2*v#))", {"c#": c, "v#": w**2}, ["v# > 0"]),
    ]


def lorentzian(dice, span):
    c, w = span * dice.flat(0.1, 0.9), span * dice.size(0.02, 0.12)
    return [
        ("1/(1 + ((x - c#)/w#)^2)", {"c#": c, "w#": w}, []),
        ("g#^2/(4*(x - c#)^2 + g#^2)", {"g#": 2 * w, "c#": c}, []),
        ("(1 + (x - c#)^2/v#)^(-1)", {"c#": c, "v#": w**2}, ["v# > 0"]),
    ]


def wave(dice, span):
    """One in six is shorter than twice the usual gap between the rows."""
    cycles = dice.n * dice.flat(0.7, 2) if dice.flat(0, 6) < 1 else dice.size(1.5, dice.n / 4)
    w, phase = 2 * np.pi * cycles / span, dice.flat(-np.pi, np.pi)
    return [
        ("sin(w#*x + p#)", {"w#": w, "p#": phase}, []),
        ("sin(2*pi*(x - t#)/P#)", {"t#": -phase / w, "P#": 2 * np.pi / w}, []),
        ("cos(2*pi*f#*x - p#)", {"f#": w / (2 * np.pi), "p#": np.pi / 2 - phase}, ["f# > 0"]),
    ]


def decay(dice, span):
    tau = span * dice.size(0.05, 0.7)
    return [
        ("exp(-k#*x)", {"k#": 1 / tau}, []),
        ("2^(-x/h#)", {"h#": tau * np.log(2)}, []),
        ("exp(-x/tau#)", {"tau#": tau}, ["tau# > 0"]),
    ]


def sigmoid(dice, span):
    c, w = span * dice.flat(0.2, 0.8), span * dice.size(0.015, 0.1)
    return [
        ("1/(1 + exp(-(x - c#)/w#))", {"c#": c, "w#": w}, []),
        ("(1 + tanh(k#*(x - c#)))/2", {"k#": 0.5 / w, "c#": c}, []),
        ("1/(1 + exp(d# - k#*x))", {"d#": c / w, "k#": 1 / w}, ["k# > 0"]),
    ]


SHAPES = (gaussian, lorentzian, wave, wave, decay, decay, sigmoid, sigmoid)

# A combination gives its spellings too, in which {0}, {1} and {2} stand for shapes, and the number of those.


def _signed(name, height):
    return f"{'+' if height > 0 else '-'} {name}"


def linear_spellings(level, heights, parts):
    """level + Σ height × part: as it stands, with the level taken out, and with positive heights."""
    names = [f"a{i}" for i in range(len(heights))]
    plain = " + ".join(f"{name}*{part}" for name, part in zip(names, parts, strict=True))
    signed = " ".join(f"{_signed(name, h)}*{part}" for name, h, part in zip(names, heights, parts, strict=True))
    return [
        (f"b + {plain}", {"b": level, **dict(zip(names, heights, strict=True))}, []),
        (f"b*(1 + {plain})", {"b": level, **dict(zip(names, np.divide(heights, level), strict=True))}, []),
        (f"b {signed}", {"b": level, **dict(zip(names, np.abs(heights), strict=True))}, [f"{a} > 0" for a in names]),
    ]


def a_sum(dice):
    count = int(dice.rng.integers(1, 4))
    heights = [dice.u * dice.signed(0.3, 1) for _ in range(count)]
    return linear_spellings(dice.u * dice.signed(0.3, 10), heights, ["{0}", "{1}", "{2}"][:count]), count


def a_product(dice):
    level = dice.u * dice.signed(0.5, 3)
    if dice.flat(0, 1) < 0.5:
        count = int(dice.rng.integers(2, 4))
        heights = [dice.u * dice.signed(0.3, 1) for _ in range(count - 1)]
        return linear_spellings(level, heights, ["{0}*{1}", "{2}"][: count - 1]), count
    a, m = dice.signed(0.3, 0.9), dice.signed(0.3, 0.9)
    expanded = f"b*(1 {_signed('a', a)}*{{0}} {_signed('m', m)}*{{1}} {_signed('a', a * m)}*m*{{0}}*{{1}})"
    return [
        ("b*(1 + a*{0})*(1 + m*{1})", {"b": level, "a": a, "m": m}, []),
        ("(b + a*{0})*(1 + m*{1})", {"b": level, "a": a * level, "m": m}, []),
        (expanded, {"b": level, "a": abs(a), "m": abs(m)}, ["a > 0", "m > 0"]),
    ], 2


def a_ratio(dice):
    level, a, m = dice.u * dice.signed(0.5, 3), dice.signed(0.3, 2), dice.signed(0.3, 0.8)
    return [
        ("(b + a*{0})/(1 + m*{1})", {"b": level, "a": a * level, "m": m}, []),
        ("b*(1 + a*{0})/(1 + m*{1})", {"b": level, "a": a, "m": m}, []),
        ("(1 + a*{0})/(b + m*{1})", {"b": 1 / level, "a": a, "m": m / level}, []),
    ], 2


def an_outer_function(dice):
    count = int(dice.rng.integers(1, 3))
    heights = np.array([dice.signed(0.4, 1.2) for _ in range(count)])
    outer = str(dice.rng.choice(["exp({})", "log({})", "sqrt({})", "1/({})", "tanh({})", "arctan({})"]))
    if "tan" in outer:
        unit, level = 1.0, dice.signed(0.1, 0.6)
    elif "exp" in outer:
        unit, level = 1.0, np.log(dice.u)
    else:
        unit, level = dice.u, np.abs(heights).sum() * dice.flat(1.1, 2)
    inner = linear_spellings(unit * level, unit * heights, ["{0}", "{1}"][:count])
    return [(outer.replace("{}", text), truth, bounds) for text, truth, bounds in inner], count


COMBINATIONS = {"sums": a_sum, "products": a_product, "ratios": a_ratio, "outer functions": an_outer_function}


def spelt(combination, shapes, spelling):
    """The text of a curve, its true values and its bounds."""
    text, truth, bounds = combination[spelling]
    texts = []
    for number, shape in enumerate(shapes, start=1):
        own_text, own_truth, own_bounds = shape[spelling]
        texts.append("(" + own_text.replace("#", str(number)) + ")")
        truth = truth | {name.replace("#", str(number)): value for name, value in own_truth.items()}
        bounds = bounds + [bound.replace("#", str(number)) for bound in own_bounds]
    return text.format(*texts), truth, bounds


def faintest_effect(text, shapes, values):
    """The least that any one shape changes the curve, as a root mean square, when it gives way to its own mean."""
    parts = [evaluated(shape, values) for shape in shapes]

    def curve(flattened):
        named = {f"s{i}": part.mean() if i == flattened else part for i, part in enumerate(parts)}
        return evaluated(text.format(*named), values | named)

    return min(np.std(curve(None) - curve(i)) for i in range(len(parts)))


def untraced(text, names):
    def curve(x, *values):
        return evaluated(text, {"x": np.asarray(x), **dict(zip(names, values, strict=True))})

    return curve


def random_model(seed):
    """The problem of one seed. Those from 3k to 3k + 2 are spellings of one curve."""
    number, spelling = divmod(seed, SPELLINGS)
    dice = Dice([number, 1])
    rng = dice.rng
    dice.n = round(dice.size(50, 200))
    dice.u, span = 10 ** rng.uniform(-4, 4, 2)
    kind = str(rng.choice(list(COMBINATIONS)))
    combination, count = COMBINATIONS[kind](dice)
    chosen = [SHAPES[i] for i in rng.integers(len(SHAPES), size=count)]
    shapes = [shape(dice, span) for shape in chosen]
    name = f"{kind} of {', '.join(shape.__name__ for shape in chosen)}"

    x = rng.uniform(0, span, dice.n)
    _, values, _ = spelt(combination, shapes, 0)
    texts = [shape[0][0].replace("#", str(i)) for i, shape in enumerate(shapes, start=1)]
    sd = faintest_effect(combination[0][0], texts, values | {"x": x}) / dice.size(2, 20)
    noise = rng.normal(0, sd, dice.n)

    variant = number % 4 if spelling == SPELLINGS - 1 else None
    if variant in (0, 1):
        spelling = int(rng.integers(SPELLINGS))
    text, truth, bounds = spelt(combination, shapes, spelling)
    data, functions = {"x": x}, None
    y = evaluated(text, truth | data) + noise
    if variant == 0:
        kind, functions = "untraced", {"curve": untraced(text, list(truth))}
        text = f"curve(x, {', '.join(truth)})"
    if variant == 1:
        kind, varying, groups = "latents", str(rng.choice(list(truth))), np.arange(dice.n) % 8
        # The groups' curves differ by 1 to 3 times the noise, and the parameter by no more than 15 %.
        slope = (evaluated(text, truth | data | {varying: truth[varying] * (1 + 1e-6)}) - (y - noise)) / 1e-6
        spread = min(0.15, dice.flat(1, 3) * sd / np.sqrt(np.mean(slope**2)))
        factors = np.exp(rng.normal(0, spread, 8))[groups]
        with np.errstate(invalid="ignore"):
            varied = evaluated(text, truth | data | {varying: truth[varying] * factors}) + noise
        y = np.where(np.isfinite(varied), varied, np.nan)
        text = re.sub(rf"\b{varying}\b", f"({varying}*exp(u[group]))", text)
        bounds = [*bounds, "u[group] ~ normal(0, spread)"]
        truth, data = truth | {"spread": spread}, data | {"group": groups}
    model = "; ".join([f"y ~ normal({text}, sd)", *bounds])
    return Case(kind, name, model, data | {"y": y}, truth | {"sd": sd}, functions=functions)
