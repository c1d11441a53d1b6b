"""Random queries with vector expressions, each with its spelling for plain DuckDB."""

from typing import NamedTuple

WIDTH = 4
VECTORS = {
    "c[0:4]": "c[#]",
    "c[3:7]": "c[#+3]",
    "h[2:6]": "h[#+2]",
    "h[0:7:2]": "h[#*2]",
    "u": "u[#]",
}
VECTORS |= {"p[1:5]": "p[#+1]"}  # of the token before, or NULL
SOURCE = "(SELECT *, lag(h) OVER (PARTITION BY sentence_id ORDER BY token_id) AS p FROM tokens)"
SCALARS = ["2", "0", "0.1", "1e-1", "-1.5", "1e38::FLOAT", "NULL", "depth", "score", "(depth - 2)"]
SCALARS += ["(score / depth)", "score::FLOAT"]
LIST = [0.5, -1, 0, 2.25]
UNARY = "-{}|abs({})|sqrt(abs({}))|exp({})|tanh({})|floor({})|round({})|sign({})|{} ** 2|{}::DOUBLE"
UNARY += "|{}::INT|{}::FLOAT|ln(abs({}) + 1)|ceil({})|sqrt({})"
BINARY = "{} + {}|{} - {}|{} * {}|{} * {}|{} / {}|{} % {}"
COMPARISONS = "{} > {}|{} <= {}|{} - {} = 0|{} - {} <> 0"
LENIENT = "greatest({}, {})|least({}, {})|nullif({}, {})"
AGGREGATES = ["count", "sum", "avg", "min", "max", "var_pop", "stddev", "median"]
PAIRS = ["corr", "covar_pop", "regr_count", "regr_sxx", "regr_avgy"]
FOLDS = ["list_sum", "list_avg", "list_max", "list_min", "list_var_pop", "list_stddev_samp"]
FILTERS = ["true", "true", "pos = 'NN'", "depth > 9", "score < 0", "token_id = 13"]
KEYS = ["", "", "pos", "depth > 1", "token_id // 70"]


class Term(NamedTuple):
    ours: str
    element: str  # with # for the unit


def _join(form, *terms, keeps_missing=False):
    """With vectors, an operation is NULL wherever one of them is."""
    ours, element = (f"({form.format(*parts)})" for parts in zip(*terms, strict=True))
    if keeps_missing:
        missing = " OR ".join(f"{t.element} IS NULL" for t in terms if "#" in t.element)
        element = f"if({missing}, NULL, {element})"
    return Term(ours, element)


def vector(rng, depth, leaves=VECTORS):
    """`leaves` may also be plain numbers, such as `value`."""
    is_vector = leaves is VECTORS
    if depth == 0 or rng.random() < 0.1:
        return Term(*rng.choice(list(leaves.items())))
    x, scalar = vector(rng, depth - 1, leaves), Term(*[rng.choice(SCALARS)] * 2)
    y = rng.choice([scalar, vector(rng, depth - 1, leaves)])
    kind = rng.randrange(9)
    if kind < 2:
        return _join(rng.choice(UNARY.split("|")), x)
    if kind == 2:
        return _join(rng.choice(LENIENT.split("|")), x, y, keeps_missing=is_vector)
    if kind == 3:
        return _join("{}::INT", condition(rng, depth, leaves))
    if kind == 4 and is_vector:
        return _join("{} * {}", x, Term(str(LIST), f"{LIST}[#+1]"))
    if kind == 5:
        other = vector(rng, depth - 1, leaves)
        test = Term(*[rng.choice(FILTERS)] * 2) if is_vector else condition(rng, depth, leaves)
        return _join("CASE WHEN {} THEN {} " + rng.choice(["END", "ELSE {} END"]), test, x, other)
    if kind == 6 and not is_vector:
        return _join("coalesce({}, {})", x, y)
    return _join(rng.choice(BINARY.split("|")), *rng.sample([x, y], 2))


def condition(rng, depth, leaves):
    x, bound = vector(rng, depth - 1, leaves), Term(*[rng.choice(SCALARS)] * 2)
    test = _join(rng.choice(COMPARISONS.split("|")), x, bound)
    if rng.random() < 0.7:
        return test
    form = rng.choice(["{} AND {}", "{} OR NOT {}"])
    between = _join("{} BETWEEN -1 AND 0.1", vector(rng, 0, leaves))
    return _join(form, test, between, keeps_missing=leaves is VECTORS)


def as_list(element):
    for name in "chup":
        element = element.replace(f"{name}[#", f"{name}[1+#")
    return f"[{', '.join(element.replace('#', str(unit)) for unit in range(WIDTH))}]"


def query(rng):
    """Our query and DuckDB's."""
    key, where, kind = rng.choice(KEYS), rng.choice(FILTERS), rng.randrange(6)
    keys, group = (f"{key}, ", f"GROUP BY {key}") if key else ("", "")
    x, y, function = vector(rng, rng.randint(1, 3)), vector(rng, 1), rng.choice(AGGREGATES)
    rest = f"FROM {SOURCE} WHERE {where} {group}"
    if kind == 0:
        return [
            f"SELECT {keys}{v} {rest}"
            for v in (f"{function}({x.ours})", as_list(f"{function}({x.element})"))
        ]
    if kind == 1:
        ours, element = _join(
            f"{rng.choice(PAIRS)}({{}}, {{}})", x, rng.choice([y, Term("depth", "depth")])
        )
        return [f"SELECT {keys}{v} {rest}" for v in (ours, as_list(element))]
    if kind == 2:  # the expression leaves a subquery
        inner = f"(SELECT *, {x.ours} AS d FROM {SOURCE})"
        return (
            f"SELECT {keys}{function}(d) FROM {inner} WHERE {where} {group}",
            f"SELECT {keys}{as_list(f'{function}({x.element})')} {rest}",
        )
    if kind == 3:
        fold = rng.choice(FOLDS)
        return [
            f"SELECT token_id, {fold}({v}) FROM {SOURCE} WHERE {where}"
            for v in (x.ours, as_list(x.element))
        ]
    if kind == 4:
        units = {unit: unit for unit in ("c[0]", "c[4]", "c[5]", "h[1]", "u[3]")}
        number = vector(rng, rng.randint(1, 3), units).ours
        return [f"SELECT {keys}{function}({number}) FROM tokens WHERE {where} {group}"] * 2
    value = {"value": "value"}
    number, test = vector(rng, rng.randint(0, 2), value).ours, condition(rng, 1, value).ours
    calls = rng.choice([f"{function}({number})", "count(*)", "avg(depth)", "corr(value, depth)"])
    calls += rng.choice(["", f" FILTER ({condition(rng, 1, value).ours})"])
    where += rng.choice(["", f" AND {test}"])
    return [
        f"SELECT {keys}unit, {calls} FROM activations WHERE layer = 'c' AND {where} GROUP BY ALL"
    ] * 2
