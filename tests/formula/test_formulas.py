import random
import re

import formulaic
import numpy as np
import pyfixest
import pytest
from pytest import approx

import streamreg as sr
from tests.support import BASE, sample

FRAME = sample().assign(c=lambda rows: np.where(rows.v > 0, "up", "down"), **{"unit price": lambda rows: rows.p})


@pytest.mark.parametrize(
    "terms",
    [
        "1", "x + z", "a", "0 + a + b", "a - 1 + x", "a * b", "a:b", "0 + a:b", "x:a", "x * a", "b:a + a", "a:b:c",
        "a * b * x", "x + a:x:b", "(x + z):a", "(a + b) * (x + z) - a:z", "x:z + z:x + x", "C(f) + log(p)",
        "x:C(f)", "x + (z - x)",
        "I(x**2) + I((x + 1) / (z - 9) * -v)", "`unit price` + `unit price`:a", "exp(x):log10(p)",
    ],
)  # fmt: skip
@pytest.mark.usefixtures("summation")
def test_columns_match_formulaic(terms):
    matrix = formulaic.model_matrix(terms, FRAME)
    fit = sr.fit(f"y ~ {terms}", FRAME)
    assert list(fit.coef) == list(matrix.columns)
    assert fit.stats.xtx == approx(matrix.T.to_numpy(float) @ matrix.to_numpy(float), rel=1e-11, abs=1e-10)
    assert list(fit.coef.values()) == approx(np.linalg.lstsq(matrix, FRAME.y)[0], rel=1e-8)


@pytest.mark.usefixtures("summation")
def test_names_match_pyfixest():
    formula = "y ~ x * a + I(z**2) + log(p) + C(f)"
    assert dict(sr.fit(formula, FRAME).coef) == approx(pyfixest.feols(formula, FRAME).coef().to_dict())


def test_the_dot_leaves_out_columns_with_other_jobs():
    frame = FRAME[["z", "y", "w", "firm", "b", "x", "year"]]
    assert list(sr.fit_by("y ~ . | year", frame, "b", weights="w", cluster="firm")["no"].coef) == ["z", "x"]
    assert list(sr.fit("y ~ . - z", frame[["z", "y", "x"]]).coef) == ["Intercept", "x"]


def test_references():
    fit = sr.fit('y ~ C(a, ref="south") + C(f, ref=3)', FRAME)
    assert list(fit.references.values()) == ["south", "3"]
    assert list(fit.coef)[1:3] == ["C(a, ref='south')[T.north]", "C(a, ref='south')[T.west]"]
    assert sr.fit("y ~ g", {"y": [1, 2, 3, 4], "g": ["b", "a", "Z", "é"]}).references == {"g": "Z"}
    assert sr.fit("y ~ C(g)", {"y": [1, 2, 3], "g": [10, 9, 100]}).references == {"C(g)": "9"}
    with pytest.raises(sr.DataError, match=r"no level 'east'.*north, south, west"):
        sr.fit('y ~ C(a, ref="east")', FRAME)


def test_names_match_without_case_or_outer_spaces():
    assert list(sr.fit("y ~ x + X", {" X ": BASE["x"], "Y": BASE["y"]}).coef) == ["Intercept", "x"]
    with pytest.raises(sr.SourceError, match="more than one column"):
        sr.fit("y ~ Ab", {"ab": [1], "AB": [2], "y": [3]})
    with pytest.raises(sr.SourceError, match=r"no column 'yeer'. Did you mean 'year'"):
        sr.fit("y ~ yeer", FRAME)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y x", "needs a '~'"), ("y ~", "needs a column"), ("y ~ x^2", r"I\(x\*\*2\)"), ("y ~ 1 / z", r"inside I\(\)"),
        ("y ~ unit price", "backticks"), ("y ~ np.log(x)", "no function np.log"), ("y ~ (x", r"needs '\)'"),
        ("y + z ~ x", "response must be one"), ("y ~ y", "two parts"), ("y ~ 0", "no terms"), ("y ~ 2 * x", "number"),
        ("y ~ __import__('os')", "no function"), ("y ~ I(0 < x < 1)", "chained"), ("y ~ x | a | b", "instruments"),
        ("y ~ " + "(" * 60 + "x" + ")" * 60, "nests deeper"), ("y ~ I(" + "x+" * 500 + "x)", "chains more"),
        ("y ~ " + "x+" * 200_000, "longer than"), ("y ~ x | x ~ z", "two parts"),
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(sr.FormulaError, match=message):
        sr.fit(formula, FRAME)


def _random_formulas(seed):
    generator = random.Random(seed)
    pieces = [*"xpabft.01+-*:|~()/^<,= `'é\0", "**", "==", "'no'", "2.5", "1e999", "ref=", "C(", "I(", "log(", "year("]
    terms = ["x", "a", "C(f)", "log(p)", "I(x>0)", "C(x>0)", "(a+x)", "1", "0", ".", "t", "I(2)", "C(t)", "I(b=='no')"]
    for _ in range(250):
        tokens = [
            part
            for _ in range(generator.randint(1, 4))
            for part in (generator.choice("+++-*:|~"), generator.choice(terms))
        ]
        for _ in range(generator.choice([0, 0, 1, 3])):
            tokens.insert(generator.randrange(len(tokens) + 1), generator.choice(pieces))
        yield "y ~ " + "".join(tokens[1:])


def _columns(terms, rows):
    """formulaic's, which takes no constant in I()."""
    terms = terms.replace("I(2)", "I(2 + 0 * y)")
    return formulaic.model_matrix(f"y ~ {terms}", rows).rhs.to_numpy(float)


def _dummies(effects, rows):
    factors = [[factor.expr for factor in term.factors] for term in formulaic.Formula(f"0 + {effects}")]
    return _columns(" + ".join(":".join(f"C({each})" for each in term) for term in factors), rows)


def _dense_residuals(formula, rows):
    """Of least squares or two-stage least squares, on the columns that formulaic makes of each part."""
    terms, *parts = formula.removeprefix("y ~ ").split("|")
    elsewhere = {"y", *re.findall(r"\w+", " ".join(parts))}
    terms = re.sub(r"(?<!\d)\.(?!\d)", f"({' + '.join(name for name in rows if name not in elsewhere)})", terms)
    stages = parts.pop().split("~") if parts and "~" in parts[-1] else []
    shared = np.hstack([_columns(terms, rows), *(_dummies(effects, rows) for effects in parts)])
    x = projected = shared
    if stages:
        x, z = (np.hstack([shared, _columns(f"0 + {each}", rows)]) for each in stages)
        projected = z @ np.linalg.lstsq(z, x, rcond=1e-10)[0]
    return rows.y.to_numpy() - x @ np.linalg.lstsq(projected, rows.y, rcond=1e-10)[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_the_right_fit_or_a_refusal(seed):
    frame = FRAME[["y", "x", "p", "a", "b", "f"]][:40].assign(t=np.datetime64("1970-01-03", "s"))
    compared = 0
    for formula in _random_formulas(seed):
        try:
            fit = sr.fit(formula, frame)
        except sr.StreamregError:
            continue
        found = sr.predict(fit, frame).read_pandas().residual.dropna()  # a singleton has none
        assert (len(found), found @ found) == approx((fit.n, fit.ss_error)), formula
        assert f"{fit.n} rows" in str(fit), formula
        if not re.search("1[*:]|[*:]1", formula):  # formulaic takes this 1 for a scale, not for the intercept
            expected = _dense_residuals(formula, frame.assign(t=2.0))
            assert found.to_numpy() == approx(expected[found.index], abs=1e-7), formula
            compared += 1
    assert compared > 60


def test_a_column_named_intercept_keeps_its_own_coefficient():
    assert dict(sr.fit("y ~ .", {"Intercept": BASE["x"], "y": BASE["y"]}).coef) == approx(
        {"Intercept": 0.5, "`Intercept`": 1.4}
    )
