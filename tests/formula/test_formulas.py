import random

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


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_a_fit_or_a_refusal(seed):
    generator, frame = (
        random.Random(seed),
        FRAME[["y", "x", "p", "a", "b", "f"]][:40].assign(t=np.datetime64("2024-01-01", "s")),
    )
    pieces = [*"xpabft.01+-*:|~()/^<,= `'é\0", "**", "==", "'no'", "2.5", "1e999", "ref=", "C(", "I(", "log(", "year("]
    terms = ["x", "a", "C(f)", "log(p)", "I(x>0)", "C(x>0)", "(a+x)", "1", "0", ".", "t", "I(2)", "C(t)", "I(b=='no')"]
    fitted = 0
    for _ in range(250):
        tokens = [
            part
            for _ in range(generator.randint(1, 4))
            for part in (generator.choice("+++-*:|~"), generator.choice(terms))
        ]
        for _ in range(generator.choice([0, 0, 1, 3])):
            tokens.insert(generator.randrange(len(tokens) + 1), generator.choice(pieces))
        try:
            assert str(sr.fit("y ~ " + "".join(tokens[1:]), frame))
            fitted += 1
        except sr.StreamregError:
            pass
    assert fitted > 30


def test_a_column_named_intercept_keeps_its_own_coefficient():
    assert dict(sr.fit("y ~ .", {"Intercept": BASE["x"], "y": BASE["y"]}).coef) == approx(
        {"Intercept": 0.5, "`Intercept`": 1.4}
    )
