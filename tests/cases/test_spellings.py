"""What users of fixest, Stata and statsmodels type means what it means there, or is refused with our spelling."""

import traceback

import numpy as np
import pandas as pd
import pyfixest
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, assert_matches, sample

FRAME = sample()


@pytest.mark.slow
@pytest.mark.parametrize("written", ["firm + year", "~firm+year", "firm, year"])
def test_a_sum_of_keys_is_two_clusters(store, written):
    assert_fits_agree(store.put(FRAME).fit("y ~ x", cluster=written), sr.fit("y ~ x", FRAME, cluster=["firm", "year"]))


@pytest.mark.slow
@pytest.mark.parametrize("written", ["firm:year", "firm^year", "firm#year"])
@pytest.mark.usefixtures("summation")
def test_a_pair_of_keys_is_one_cluster(store, written):
    oracle = smf.ols("y ~ x", FRAME).fit(cov_type="cluster", cov_kwds={"groups": FRAME.firm * 10_000 + FRAME.year})
    assert_matches(store.put(FRAME).fit("y ~ x", cluster=written), oracle.params, oracle.bse)


def test_an_effect_within_a_pair_of_keys_counts_for_nothing():
    rows = FRAME.assign(pair=FRAME.a + FRAME.b, inner=FRAME.a + FRAME.b + FRAME.f.astype(str))
    for effect in ("a:b", "inner", "a"):
        found, expected = (sr.fit(f"y ~ x | {effect}", rows, cluster=each) for each in ("a:b", "pair"))
        assert found.se["x"] == approx(expected.se["x"])


@pytest.mark.parametrize("written", ["f + hit", "f:hit", "f^hit"])
def test_groups_by_two_keys(written):
    assert_fits_agree(sr.fit_by("y ~ x", FRAME, written), sr.fit_by("y ~ x", FRAME, ["f", "hit"]))


def test_folds_and_refresh_by_two_keys(tmp_path):
    found, expected = (sr.cross_validate("y ~ x", FRAME, fold_key=each) for each in ("firm + year", ["firm", "year"]))
    assert found.mse == approx(expected.mse)
    for by in ("a + b", "a + b", ["a", "b"]):
        assert len(sr.refresh(tmp_path / "m.sreg", "y ~ x", FRAME, partition="year", by=by).fit) == 6


@pytest.mark.parametrize("written", ["f * hit", "year / 10", "(f + hit)", "f + 1", "f - hit", "f^2", "f + hit > 2"])
def test_arithmetic_in_a_key_needs_i(written):
    with pytest.raises(sr.UsageError, match=r"write I\("):
        sr.fit_by("y ~ x", FRAME, written)
    assert len(sr.fit_by("y ~ x", FRAME, f"I({written})")) == FRAME.eval(written.replace("^", "**")).nunique()


def test_a_column_named_like_arithmetic_is_that_column(store):
    rows = FRAME.assign(**{"f + hit": FRAME.a, "w - x": FRAME.w})
    assert list(store.put(rows).fit("y ~ x", by="f + hit", weights="w - x")) == ["north", "south", "west"]


def test_a_comparison_is_one_key():
    assert list(sr.fit_by("y ~ x", FRAME, "f * hit > 2")) == [False, True]


def test_a_partition_is_one_key(tmp_path):
    with pytest.raises(sr.UsageError, match="takes one"):
        sr.refresh(tmp_path / "m.sreg", "y ~ x", FRAME, partition="year + f")


@pytest.mark.parametrize("rest", ["| state + q", "+ C(state) + C(q)"])
@pytest.mark.parametrize("options", [{}, {"cluster": "state"}], ids=str)
@pytest.mark.usefixtures("summation")
def test_an_event_study_leaves_out_its_reference(rest, options):
    rows = pd.DataFrame({"state": np.arange(600) // 12, "q": 1 + np.arange(600) % 6, "y": FRAME.y})
    rows["treated"] = rows.state % 2
    dummies = {f"q{q}": (rows.q == q) * rows.treated for q in (1, 2, 4, 5, 6)}
    oracle = smf.ols(f"y ~ {'+'.join(dummies)} + C(state) + C(q)", rows.assign(**dummies)).fit()
    fit = sr.fit(f"y ~ C(q, ref=3):treated {rest}", rows, **options)
    by_hand = sr.fit(f"y ~ {'+'.join(dummies)} {rest}", rows.assign(**dummies), **options)
    assert np.isnan(fit.coef["C(q, ref=3)[3]:treated"])
    for name in dummies:
        assert fit.coef[f"C(q, ref=3)[{name[1]}]:treated"] == approx(oracle.params[name])
        assert fit.se[f"C(q, ref=3)[{name[1]}]:treated"] == approx(by_hand.se[name])
    assert sr.predict(fit, rows).read_pandas().prediction.tolist() == approx(oracle.fittedvalues.tolist())


@pytest.mark.parametrize("formula", ["y ~ C(f, ref=99):x | firm", "y ~ 0 + C(f, ref=99)"])
def test_an_unknown_reference_is_refused(formula):
    with pytest.raises(sr.DataError, match="no level '99'"):
        sr.fit(formula, FRAME)


@pytest.mark.parametrize("terms", ["(x + z + a)^2", "(x + z + v)**3", "a/x", "(a + b)/x", "a/b/x", "x + a/(z + v)"])
@pytest.mark.usefixtures("summation")
def test_crossing_and_nesting(terms):
    oracle = smf.ols(f"y ~ {terms.replace('^', '**')}", FRAME).fit()
    assert_matches(sr.fit(f"y ~ {terms}", FRAME), oracle.params, oracle.bse)


def test_a_caret_joins_effects():
    assert_fits_agree(sr.fit("y ~ x | a^year + b | d ~ v", FRAME), sr.fit("y ~ x | a:year + b | d ~ v", FRAME))


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("x^2", r"I\(x\*\*2\)"),
        ("(x - 1)^2", r"I\(x\*\*2\)"),
        ("a^b", "interaction as a:b"),
        ("a##b", r"a\*b"),
        ("a %in% b", "as a:b"),
        ("z | a[x]", r"C\(f\):x"),
        ("factor(f)", r"Write C\(g\)"),
    ],
)
def test_other_spellings_are_answered_with_ours(terms, advice):
    with pytest.raises(sr.FormulaError, match=advice):
        sr.fit(f"y ~ {terms}", FRAME)


@pytest.mark.slow
@pytest.mark.parametrize("written", ["w^2", "w - 0.5"])
@pytest.mark.usefixtures("summation")
def test_weights_take_any_expression(store, written):
    oracle = smf.wls("y ~ x", FRAME, weights=FRAME.eval(written.replace("^", "**"))).fit()
    assert_matches(store.put(FRAME).fit("y ~ x", weights=written), oracle.params, oracle.bse)


def test_a_list_of_keys_on_the_command_line(command):
    FRAME.assign(ts=pd.to_datetime(FRAME.year.astype(str), format="%Y")).to_parquet("t.parquet")
    status, out, _ = command("fit", "y ~ x", "t.parquet", "--by", "year(ts),`b`", "--format", "csv")
    assert (status, out[:22], out.count("\n")) == (0, '"year(ts)","b","term",', 1 + 8 * 2 * 2)


def test_numpy_integers_are_counts():
    assert len(sr.fit("y ~ x + z", FRAME).penalize(alphas=np.int64(5), l1_ratio=np.float32(0.5))) == 5
    found, expected = (sr.cross_validate("y ~ x", FRAME, folds=kind(3), seed=kind(4)) for kind in (np.int64, int))
    assert found.mse == expected.mse


@pytest.mark.parametrize(
    "address",
    [
        "host=db user=me password=hunter2 dbname=shop",
        "host=db password='hunter2 swordfish'",
        "password=hunter2~swordfish",
        "jdbc:postgresql://db/shop?user=me&password=hunter2",
        "jdbc:sqlserver://db;user=me;password={hunter2;swordfish}",
        "Server=db;Pwd=hunter2 swordfish;",
        "Server=db;Password=hunter2&swordfish;",
        "nothing://me:hunter2 swordfish@db/shop",
    ],
)
def test_a_password_in_the_wrong_place_is_not_echoed(command, address):
    FRAME.to_parquet("t.parquet")
    for arguments in (
        ["fit", address, "y ~ x"],
        ["fit", "y ~ x", address],
        ["fit", "y ~ x", "t.parquet", address],
        ["fit", "y ~ x", "t.parquet", "--weights", address],
        ["fit", "y ~ x", "t.parquet", "--cluster", address],
        ["fit", "y ~ x", "t.parquet", "--vcov", address],
        ["show", address],
    ):
        status, out, err = command(*arguments)
        assert status and "hunter2" not in out + err and "swordfish" not in out + err, arguments
    with pytest.raises(sr.FormulaError) as caught:
        sr.fit(address, FRAME)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.slow
@pytest.mark.usefixtures("summation")
def test_the_advice_for_fixests_i_gives_its_model():
    with pytest.raises(sr.FormulaError, match=r"C\(g\):I\(x \* \(g != 3\)\)"):
        sr.fit("y ~ i(f, x, ref=3)", FRAME)
    found = list(sr.fit("y ~ C(f):I(x * (f != 3))", FRAME).coef.values())
    assert found == approx([*pyfixest.feols("y ~ i(f, x, ref=3)", FRAME).coef(), np.nan], nan_ok=True)
