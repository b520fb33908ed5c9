"""Codes, dates, amounts and quotes in CSV files."""

import csv
import datetime as dt
import json

import pandas as pd
import pytest
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, sample

FRAME = sample(90)[["y", "x", "a", "f"]].round(4)
LONG = 30_000  # rows that take a file past its sample


@pytest.fixture
def saved(tmp_path):
    def save(content, **options):
        path = tmp_path / "t.csv"
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False, **options))
        return path

    return save


def late(frame, rare):
    """The frame after very many of its rows that are not rare."""
    return pd.concat([frame[~rare].sample(LONG, replace=True, random_state=0), frame])


@pytest.mark.slow
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    "codes", [("1.1", "1.10", "1.2"), ("1.2.10", "1.3.10", "2.1.11"), (f"{10**39}", f"{10**39 + 1}", "7")], ids=str
)
def test_distinct_codes_stay_distinct(saved, codes, is_late, quoting):
    frame = FRAME.assign(code=[codes[at - 1] for at in FRAME.f])
    frame = late(frame, frame.f == 2) if is_late else frame
    path = saved(frame, quoting=quoting)
    for formula, options in (("y ~ x | code", {}), ("y ~ x", {"cluster": "code"}), ("y ~ C(code)", {})):
        assert_fits_agree(fit := sr.fit(formula, path, **options), sr.fit(formula, frame, **options))
    assert list(sr.fit_by("y ~ x", path, "code")) == sorted(codes)
    alone = sr.predict(fit, saved(f"code\n{codes[1]}\n")).read_all()["prediction"][0].as_py()
    assert alone == approx(frame.y[frame.f == 2].mean())


def test_one_number_in_two_spellings_is_one_level(saved):
    assert len(sr.fit_by("y ~ 1", saved("y,k\n1,1\n2,1.0\n3,2.5\n"), "k")) == 2
    big = 2**53 + 1
    assert list(sr.fit_by("y ~ 1", saved(f"y,k\n1,1\n2,1.0\n3,{big}.0\n4,{big - 1}\n"), "k")) == [1, big - 1, big]
    with pytest.raises(sr.DataError, match=r"both 1 and 1\.0.*I\(k\)"):
        sr.fit_by("y ~ 1", path := saved("y,k\n1,1\n2,1.0\n3,1.1\n4,1.10\n"), "k")
    assert list(sr.fit_by("y ~ 1", path, "I(k)")) == [1, 1.1]


def test_version_numbers_are_no_dates(saved):
    with pytest.raises(sr.DataError, match=r"C\(v\)"):
        sr.fit("y ~ v", path := saved("y,v\n1,1.2.10\n2,1.3.10\n4,2.1.11\n"))
    assert list(sr.fit("y ~ v", path, date_format="%d.%m.%y").coef) == ["Intercept", "v"]


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["%m/%d/%y", "%d-%b-%y", "%d.%m.%y"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_century_is_never_guessed(saved, spelling, is_late):
    frame = FRAME.assign(born=[dt.date(1950 + at % 45, 3, 15) for at in range(90)])
    frame = late(frame, frame.born < dt.date(1970, 1, 1)) if is_late else frame
    path = saved(frame.assign(born=[day.strftime(spelling) for day in frame.born]))
    for date_format in (None, spelling):
        with pytest.raises(sr.DataError, match=r"century.*19%y"):
            sr.fit("y ~ born", path, date_format=date_format)
    assert_fits_agree(sr.fit("y ~ born", path, date_format=spelling.replace("%y", "19%y")), sr.fit("y ~ born", frame))


@pytest.mark.parametrize(
    ("cells", "date_format", "formula"),
    [
        ("2024-01-02 2024-03-04 2024-05-25", "%Y-%d-%m", "y ~ d"),
        ("2024-01-02 2024-03-04 2024-05-06", "%d/%m/%Y", "y ~ d"),
        ("20240102 20240304 20241399", "%Y%m%d", "y ~ d"),
        ("01/22/2024 03/24/2024 05/06/2024", "%d/%m/%Y", "y ~ C(d)"),
    ],
)
def test_a_date_format_is_never_ignored(saved, cells, date_format, formula):
    with pytest.raises(sr.DataError, match="date_format="):
        sr.fit(formula, saved(pd.DataFrame({"y": [1, 2, 4], "d": cells.split()})), date_format=date_format)


@pytest.mark.parametrize("is_late", [False, True])
def test_r_tells_a_missing_value_from_the_text_na(saved, is_late):
    frame = FRAME.assign(a=FRAME.a.replace({"west": "NA"}).mask(FRAME.f == 3), x=FRAME.x.mask(FRAME.index == 7))
    frame = late(frame, (frame.a == "NA") | frame.isna().any(axis=1)) if is_late else frame
    text = frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, na_rep="?").replace('"?"', "NA")
    assert_fits_agree(fit := sr.fit("y ~ x + a", saved(text)), sr.fit("y ~ x + a", frame))
    with pytest.warns(sr.StreamregWarning):
        assert sr.predict(fit, saved(text)).read_all()["prediction"].null_count == fit.n_dropped


def test_na_stays_ambiguous_where_everything_is_quoted(saved):
    with pytest.raises(sr.DataError, match="could be a category"):
        sr.fit("y ~ a", saved(FRAME.replace({"west": "NA"}), quoting=csv.QUOTE_ALL))


@pytest.mark.slow
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("note", ['5" pipe, steel', 'pipe, 5"'])
def test_sparks_backslash_before_a_quote(saved, note, is_late):
    frame = FRAME.assign(note=[note if at % 9 == 0 else "a, b" for at in range(90)])
    frame = late(frame, frame.note == note) if is_late else frame
    path = saved(frame.to_csv(index=False).replace('5""', '5\\"'))
    for formula in ("y ~ x", "y ~ note"):
        assert_fits_agree(sr.fit(formula, path), sr.fit(formula, frame))


def test_a_backslash_that_ends_a_cell_is_no_escape(saved):
    frame = FRAME.assign(folder=["C:\\a, b\\", "C:\\c, d\\"] * 45)
    assert_fits_agree(sr.fit("y ~ folder", saved(frame)), sr.fit("y ~ folder", frame))


@pytest.mark.parametrize(
    "spell",
    [
        lambda amount: f"{'-' * (amount < 0)}${abs(amount):,.2f}",
        lambda amount: f"(£{-amount:,.2f})" if amount < 0 else f"£{amount:,.2f}",
        lambda amount: f"{amount:.2f} €".replace(".", ","),
    ],
    ids=["dollars", "accountants", "euros"],
)
def test_amounts_of_money_are_numbers(saved, spell):
    frame = FRAME.assign(x=(FRAME.x * 1000).round(2))
    path = saved(frame.assign(x=frame.x.map(spell)))
    for formula in ("y ~ .", "x ~ y", "y ~ abs(x)"):
        assert_fits_agree(fit := sr.fit(formula, path), sr.fit(formula, frame))
    assert sr.predict(fit, path).read_all()["prediction"] == sr.predict(fit, frame).read_all()["prediction"]


def test_two_currencies_are_not_added_up(saved):
    with pytest.raises(sr.DataError, match="mostly holds numbers"):
        sr.fit("y ~ x", saved("y,x\n1,$2.38\n2,€3.10\n4,$5.00\n"))
    assert sr.fit("y ~ x", saved("y,x\n1,$\n2,$$\n4,$\n")).references == {"x": "$"}


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps([{"y": at, "x": at / 7} for at in range(12_000)]), "is JSON"), ("1.5," * 100_000, "20,000 columns")],
    ids=["json", "numbers"],
)
def test_one_very_long_line_is_refused(saved, text, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.fit("y ~ x", saved(text))


@pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
def test_a_quoted_code_is_text_even_where_its_twin_is_absent(saved):
    def rows(*codes):
        return saved(pd.DataFrame({"y": [1, 2, 4, 8], "code": codes * 2}), quoting=csv.QUOTE_NONNUMERIC)

    first, second = (sr.fit("y ~ C(code)", rows(code, "1.2")) for code in ("1.1", "1.10"))
    assert len(sr.merge(first, second).coef) == 3
    assert sr.predict(first, rows("1.10", "1.2")).read_all()["prediction"].null_count == 2
    assert sr.fit("y ~ 1", rows("1.10", "1.1"), where="code = '1.10'").n == 2
    assert sr.predict(sr.fit("y ~ 1", FRAME), rows("1.10", "1.1")).read_all()["code"][0].as_py() == "1.10"


def test_a_response_that_is_text_is_not_passed_over_in_silence(saved):
    with pytest.warns(sr.StreamregWarning, match="no residual column, because 'y'"):
        assert sr.predict(sr.fit("y ~ x", FRAME), saved("y,x\n#DIV/0!,1\n")).schema.names == ["y", "x", "prediction"]


def in_thirds(**columns):
    return FRAME.assign(**{name: cells * 30 for name, cells in columns.items()})


@pytest.mark.parametrize(
    ("cells", "date_format", "cause"),
    [
        (["03/15/24", "03/16/26", "04/20/66"], "%m/%d/20%y", "century"),
        (["15.3.24", "1.4.25", "20.12.25"], "%d.%m.%y", "code or a date"),
    ],
)
@pytest.mark.parametrize(
    "rows",
    [
        {"where": "due < '2025-01-01'"},
        {"where": "due = '2024-03-15'"},
        {"query": "SELECT * FROM data WHERE due = (SELECT min(due) FROM data)"},
        {"query": "SELECT y, x, due AS d FROM data", "where": "d BETWEEN '2024-01-01' AND '2024-12-31'"},
    ],
    ids=str,
)
def test_sql_never_compares_dates_in_doubt_as_text(saved, cells, date_format, cause, rows):
    path = saved(in_thirds(due=cells))
    with pytest.raises(sr.DataError, match=cause):
        sr.fit("y ~ x", path, **rows)
    assert_fits_agree(sr.fit("y ~ x", path, date_format=date_format, **rows), sr.fit("y ~ x", FRAME[::3]))


def test_sql_may_treat_dates_in_doubt_as_text(saved):
    path = saved(in_thirds(due=["03/15/24", "03/16/26", "04/20/66"]))
    for where in ("due = '03/15/24'", "due LIKE '%24'", "due::TEXT < '03/16'", "day(strptime(due, '%m/%d/%y')) = 15"):
        assert sr.fit("y ~ x", path, where=where).n == 30
    assert sr.fit("y ~ x", path, query="SELECT y, x, due FROM data WHERE due IS NOT NULL").n == 90
    with pytest.raises(sr.DataError, match="20%y"):
        sr.fit("y ~ x", path, date_format="%m/%d/%y")


def test_a_model_of_dates_knows_them_from_codes(saved):
    days = [dt.date(2024, 3, 15), dt.date(2024, 4, 1), dt.date(2024, 12, 20)]
    fit, path = sr.fit("y ~ d", frame := in_thirds(d=days)), saved(in_thirds(d=["15.3.24", "1.4.24", "20.12.24"]))
    assert sr.predict(fit, path).read_all()["prediction"] == sr.predict(fit, frame).read_all()["prediction"]


def test_a_quoted_number_is_a_number_unless_it_is_a_key(saved):
    frame = in_thirds(price=[9.5, 12.25, 100.75])
    path = saved(frame.astype({"price": str}), quoting=csv.QUOTE_NONNUMERIC)
    for formula, rows in (
        ("y ~ .", {}),
        ("y ~ x", {"where": "price > '10'"}),
        ("y ~ x", {"where": "ln(price) > 3"}),
        ("y ~ x", {"query": "SELECT * FROM data WHERE price = (SELECT max(price) FROM data)"}),
        ("y ~ p", {"query": "SELECT y, price AS p FROM data"}),
    ):
        assert_fits_agree(fit := sr.fit(formula, path, **rows), sr.fit(formula, frame, **rows))
        assert sr.predict(fit, path, **rows).read_all().num_rows == fit.n
    with pytest.raises(sr.DataError, match="holds codes"):
        sr.fit("y ~ C(price)", path, where="price > '10'")
    assert sr.fit("y ~ C(price)", path, where="price::TEXT::DOUBLE > 10").n == 60
    path = saved(in_thirds(code=["1.1", "1.10", "1.2"]), quoting=csv.QUOTE_NONNUMERIC)
    assert len(sr.fit("y ~ C(k)", path, query="SELECT y, code AS k FROM data").coef) == 3


@pytest.mark.parametrize("where", ["price > 3", "price <> '$2.38'", "replace(price, '$', '')::DOUBLE > 3"])
def test_money_is_what_the_condition_takes_it_for(saved, where):
    fit = sr.fit("y ~ x", path := saved(in_thirds(price=["$2.38", "$9.10", "$12.00"])), where=where)
    assert fit.n == sr.predict(fit, path, where=where).read_all().num_rows == 60


def test_the_advice_for_a_spreadsheets_error_cell_works(saved):
    with pytest.raises(sr.DataError, match=r"'#DIV/0!'.*`query`.*`missing`"):
        sr.fit("y ~ 1", path := saved("y,x\n1,1\n#DIV/0!,2\n4,3\n"))
    for remedy in ({"missing": "#DIV/0!"}, {"query": "SELECT try_cast(y AS DOUBLE) AS y FROM data"}):
        assert sr.fit("y ~ 1", path, **remedy).coef["Intercept"] == approx(2.5)
