"""CSV as people save it."""

import datetime as dt
import gzip

import pytest
from pytest import approx

import streamreg as sr
from tests.support import assert_fits_agree, sample

FRAME = sample(40)[["y", "x", "a"]].round(4).replace({"west": "Köln €"})
FRAME["day"] = [dt.date(2024, 1, 1) + dt.timedelta(at * 3) for at in range(40)]
FRAME.loc[3, "x"] = None
FORMULA = "y ~ x + a + day"
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
LONG = "".join(f"{at % 11},{at % 7}\n" for at in range(70_000))


def dates(spelling):
    return FRAME.assign(day=[day.strftime(spelling) for day in FRAME.day]).to_csv(index=False)


VARIANTS = {
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=","),
    "semicolons and points": FRAME.to_csv(index=False, sep=";"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "row index": FRAME.to_csv(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "empty rows": f"\n{HEADER}\n,,,\n" + BODY.replace("\n", "\n\n", 5) + ",,,\n  \n",
    "title": f"Sales, 2024\n\n{CLEAN}",
    "padded title": f"Sales,,,\nExported,2024-05-01,,\n,,,\n{CLEAN}",
    "padded": " Y , X,A ,Day\n" + BODY.replace(",", ", "),
    "trailing separators": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    **{word: FRAME.to_csv(index=False, na_rep=word) for word in ("NA", "N/A", "null", "#N/A")},
    **{
        spelling: dates(spelling)
        for spelling in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y/%m/%d",
            "%Y-%m-%d %H:%M:%S",
            "%m/%d/%Y %H:%M",
        )
    },
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(saved, variant):
    assert_fits_agree(sr.fit(FORMULA, saved(VARIANTS[variant])), sr.fit(FORMULA, FRAME))


def test_gzip_and_sets_of_files(saved, tmp_path):
    saved(gzip.compress(FRAME[:20].to_csv(index=False).encode()), "1.csv.gz")
    saved(FRAME[20:][["day", "a", "x", "y"]].to_csv(index=False, sep="\t"), "2.csv")
    assert_fits_agree(sr.fit(FORMULA, tmp_path), sr.fit(FORMULA, FRAME))


def test_decimal_commas(saved):
    assert sr.fit("y ~ x", saved("y;x\n1,5;2,25\n2,5;1.003,5\n4;5\n")).stats.xty.tolist() == [
        8,
        1.5 * 2.25 + 2.5 * 1003.5 + 20,
    ]
    assert sr.fit("y ~ 1", saved("y\n1,5\n2,5\n")).coef["Intercept"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("late", ["1.7", " 1.7", "17e-1"])
def test_a_late_fraction_is_not_rounded(saved, late):
    path = saved(f"y,x\n{LONG}1,{late}\n2,NA\n")
    assert sr.fit("y ~ x", path).stats.xtx[0, 1] == approx(210_001.7, rel=1e-15)
    assert "C(x)[T.1.7]" in sr.fit("y ~ C(x)", path).coef
    with pytest.warns(sr.StreamregWarning):
        assert sr.predict(sr.fit("y ~ x", path), path).read_all()["x"][-2].as_py() == 1.7


@pytest.mark.slow
def test_late_text(saved):
    path = saved(f"y,x\n{LONG}1,12abc\n")
    with pytest.raises(sr.DataError, match="'12abc'"):
        sr.fit("y ~ x", path)
    assert "C(x)[T.12abc]" in sr.fit("y ~ C(x)", path).coef


@pytest.mark.slow
def test_a_column_that_starts_empty(saved):
    assert sr.fit("y ~ x", saved("y,x\n" + "1,\n" * 100_000 + LONG)).n == 70_000


def test_codes_keep_their_zeros(saved):
    path = saved("y,zip\n1,007\n2,7\n4,007\n3,7\n9,08\n")
    assert list(sr.fit("y ~ C(zip)", path).coef)[1:] == ["C(zip)[T.08]", "C(zip)[T.7]"]
    assert sr.fit("y ~ zip", path).stats.xtx[0, 1] == 36


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "formula", "option", "settled", "n"),
    [
        ("y,g\n1,NA\n2,EU\n3,NA\n5,EU\n", "y ~ g", "missing", "", 4),
        ("y,g\n1,NA\n2,EU\n3,US\n5,EU\n", "y ~ g", "missing", "NA", 3),
        ("y,d\n1,01/02/2024\n2,03/04/2024\n4,05/05/2024\n", "y ~ d", "date_format", "%d/%m/%Y", 3),
        ("y;x\n1;1.234\n2;2.500\n4;3.100\n", "y ~ x", "decimal", ",", 3),
        ('y,x\n1,"1,234"\n2,"2,500"\n4,"3,100"\n', "y ~ x", "decimal", ".", 3),
        (b"y,g\n" + b"1,a\n2,b\n" * 50_000 + b"3,\xe9\n", "y ~ g", "encoding", "cp1252", 100_001),
    ],
    ids=["NA kept", "NA dropped", "dates", "points", "commas", "late bytes"],
)
def test_an_ambiguous_file_names_the_option(saved, content, formula, option, settled, n):
    with pytest.raises(sr.StreamregError, match=option):
        sr.fit(formula, saved(content))
    assert sr.fit(formula, saved(content), **{option: settled}).n == n


@pytest.mark.slow
def test_a_late_date_settles_the_order(saved):
    fit = sr.fit("y ~ month(d)", saved("y,d\n" + "1,01/02/2024\n" * 30_000 + "2,03/25/2024\n"))
    assert fit.stats.xtx[0, 1] == 30_003


def test_an_ambiguous_column_that_is_not_used_passes_through(saved):
    path = saved("y,x,d\n1,1,01/02/2024\n2,2,03/04/2024\n4,3,05/05/2024\n")
    assert sr.predict(sr.fit("y ~ x", path), path).read_all()["d"][0].as_py() == "01/02/2024"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,x\n1,2\n2,3\n3,4,5\n4,4,6\n5,4,6\n", "3 fields"),
        ("y,x\n1,2\n2,3\n4,4\n3 rows exported\n", "3 rows exported"),
        ("id,y,x\na,1,2\nb,2,3\nc,4,4\nTotal,7,9\n", "sum the others"),
        ("", "empty"),
        ("y,x\n", "no rows"),
        ("y,x,x\n1,2,3\n", "more than one"),
        (b"PK\3\4", "workbook"),
        (bytes(range(256)), "not Parquet"),
    ],
)
def test_a_broken_file_is_explained(saved, content, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.fit("y ~ x", saved(content))


def test_a_stray_quote_swallows_no_rows(saved):
    path = saved("y\tx\tnote\n" + "".join(f"{at % 5}\t{at}\t{chr(34) * (at in (50, 90))}5 inch\n" for at in range(200)))
    with pytest.raises(sr.SourceError, match=r"swallow.*quote=''"):
        sr.fit("y ~ x", path)
    assert sr.fit("y ~ x", path, quote="").n == 200
    assert sr.fit("y ~ x", saved('y,x,note\n1,1,"a, b\nc, d, e"\n2,3,f\n4,4,g\n')).n == 3


@pytest.mark.slow
def test_a_decimal_mark_is_never_guessed(saved, tmp_path):
    late = "y;x\n" + LONG.replace(",", ";") * 2
    with pytest.raises(sr.DataError, match=r"'1,125'.*two ways"):
        sr.fit("y ~ x", saved(late + "1;1,125\n"))
    assert sr.fit("y ~ x", saved(late + "1;1,125\n1;0,5\n")).stats.xtx[0, 1] == 420_001.625
    listed = saved('y,x,tags\n2,1.125,"1,2"\n3,2.125,3\n5,3.125,"2,4"\n6,4.125,1\n')
    assert sr.fit("y ~ x", listed).coef["x"] == approx(1.4)
    saved("y;x\n2;250\n3;500\n")
    saved("y;x\n6;1.000\n8;1.250\n", "u.csv")
    with pytest.raises(sr.DataError, match="two ways"):
        sr.fit("y ~ x", tmp_path)


@pytest.mark.parametrize("cell", ["-999", " -999", "-999.0"])
def test_a_numeric_code_for_missing(saved, cell):
    assert sr.fit("y ~ x", saved(f"y,x\n1,1.5\n2,2\n4,3\n7,{cell}\n"), missing=-999).n_dropped == 1


def test_rows_of_missing_values_are_counted_and_predicted(saved):
    fit = sr.fit("y ~ x", saved("y,x\n1,1\nNA,NA\n,\n2,2\n4,3\n"))
    assert fit.n_dropped == 1
    with pytest.warns(sr.StreamregWarning):
        assert sr.predict(fit, saved('x\n1.0\n""\n3.0\n')).read_all().num_rows == 3
    assert (
        sr.predict(fit, saved("x,sku,phone\n1,12E3,+4930\n")).read_all().to_pylist()[0].items()
        > {"sku": "12E3", "phone": "+4930"}.items()
    )


def test_a_query_does_not_hide_an_ambiguous_na(saved):
    with pytest.raises(sr.StreamregError, match="could be a category"):
        sr.fit("y ~ g", saved("y,g\n1,NA\n2,EU\n3,US\n"), query="FROM data")
