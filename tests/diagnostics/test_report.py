import os
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pyfixest
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from sklearn.linear_model import Ridge
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import jarque_bera

import streamreg as sr
from tests.support import sample

FRAME = sample()


@pytest.mark.usefixtures("summation")
def test_figures_match_statsmodels(store):
    formula = "y ~ x + log(p) + a"
    oracle = smf.ols(formula.replace("log", "np.log"), FRAME).fit()
    found = sr.diagnose(sr.fit(formula, FRAME), store.put(FRAME).source, batch_rows=70, **store.rows)
    expected = [het_breuschpagan(oracle.resid, oracle.model.exog)[:2], jarque_bera(oracle.resid)[:2]]
    assert found.tests.to_pandas()[["statistic", "p_value"]].to_numpy() == approx(np.array(expected), rel=1e-7, abs=0)
    influence = oracle.get_influence()
    top = np.argsort(-influence.cooks_distance[0])[:10]
    assert found.influence["cooks_distance"].to_pylist() == approx(influence.cooks_distance[0][top])
    assert found.influence["leverage"].to_pylist() == approx(influence.hat_matrix_diag[top])
    assert found.influence["p"].to_pylist() == FRAME.p[top].tolist()
    assert found.influence["a"].to_pylist() == FRAME.a[top].tolist()


def test_the_plots_count_every_row():
    figures = sr.diagnose(sr.fit("y ~ x", FRAME, frequency="f"), FRAME).figures()
    for title in ("Fitted line", "Residuals against x", "Residuals against fitted value"):
        assert figures[title].axes[0].collections[0].get_array().sum() == FRAME.f.sum()
    line = figures["Fitted line"].axes[0].lines[-1]
    expected = sr.predict(
        sr.fit("y ~ x", FRAME, frequency="f"), {"x": line.get_xdata()}, interval="prediction"
    ).read_all()
    assert line.get_ydata() == approx(expected["upper"].to_numpy())


class Report:
    """The page that `sr.report` writes, by section."""

    def __init__(self, fit, folder):
        sr.report(fit, FRAME, folder / "r.html")
        _, *parts = re.split("<h2>(.*?)</h2>", (folder / "r.html").read_text())
        self.sections = dict(zip(parts[::2], parts[1::2], strict=True))
        self.words = Tags(self.sections["What the model says"]).text

    def table(self, section):
        rows = re.findall("<tr>(.*?)</tr>", self.sections[section], re.DOTALL)
        header, *cells = ([Tags(cell).text for cell in re.findall(r"<t[dh]\b.*?</t[dh]>", row)] for row in rows)
        return pd.DataFrame(cells, columns=header)

    def numbers(self, section, column):
        return pd.to_numeric(self.table(section)[column], errors="coerce").tolist()

    def captions(self, section):
        return re.findall("<figcaption>(.*?)</figcaption>", self.sections[section])

    def assert_shows(self, estimates, errors, residuals, skipped=0):
        """To the six digits that it prints. `residuals` are those of the most influential rows, in order."""
        assert self.numbers("Coefficients", "estimate") == approx(list(estimates), rel=1e-5)
        assert errors is None or self.numbers("Coefficients", "std. error") == approx(list(errors), rel=1e-5)
        assert self.numbers("The most influential rows", "residual") == approx(list(residuals)[:10], rel=1e-5)
        assert self.numbers("Rows", "count") == [600 - skipped, 0]
        assert "not the same rows" not in self.sections["Rows"]


def by_influence(*oracles):
    """The residuals of statsmodels' fits, from the largest Cook's distance down."""
    distances = np.concatenate([each.get_influence().cooks_distance[0] for each in oracles])
    return np.concatenate([each.model.endog - each.fittedvalues for each in oracles])[np.argsort(-distances)]


def joined(oracles, name):
    return np.concatenate([getattr(each, name) for each in oracles])


@pytest.mark.slow
def test_the_report_of_a_logit_gives_odds(tmp_path):
    page = Report(sr.fit("hit ~ x", FRAME, family="binomial"), tmp_path)
    oracle = smf.glm("hit ~ x", FRAME, family=sm.families.Binomial()).fit(tol=1e-13)
    page.assert_shows(oracle.params, oracle.bse, by_influence(oracle))
    assert f"{np.expm1(oracle.params.x):.0%} higher odds of hit" in page.words
    assert f"removes {1 - oracle.deviance / oracle.null_deviance:.1%} of the deviance" in page.words


@pytest.mark.slow
def test_the_report_of_a_mean_explains_nothing(tmp_path):
    page, oracle = Report(sr.fit("y ~ 1", FRAME), tmp_path), smf.ols("y ~ 1", FRAME).fit()
    page.assert_shows(oracle.params, oracle.bse, by_influence(oracle))
    assert "accounts for 0.0%" in page.words
    assert f"typical error is {FRAME.y.std():.3g}" in page.words


@pytest.mark.slow
def test_the_report_of_instruments_ranks_rows_by_their_weighted_residual(tmp_path):
    formula = "y ~ x | firm + year | d ~ z"
    page = Report(sr.fit(formula, FRAME, weights="w"), tmp_path)
    oracle = pyfixest.feols(formula, FRAME, weights="w", vcov="iid", demeaner=pyfixest.MapDemeaner(fixef_tol=1e-13))
    coef = oracle.coef()[["x", "d"]]
    rest = FRAME.assign(rest=FRAME.y - FRAME[["x", "d"]] @ coef)
    rest = smf.wls("rest ~ C(firm) + C(year)", rest, weights=FRAME.w).fit()
    page.assert_shows(coef, oracle.se()[["x", "d"]], rest.resid[(rest.wresid**2).nlargest(10).index])
    assert "no leverage" in page.sections["The most influential rows"]
    assert set(page.table("The most influential rows").leverage) == {""}


@pytest.mark.slow
def test_the_report_of_groups_with_effects_compares_them(tmp_path):
    page = Report(sr.fit_by("y ~ x | b", FRAME, "a", cluster="firm"), tmp_path)
    groups = [rows for _, rows in FRAME.groupby("a")]
    plain = [smf.ols("y ~ x + b", rows).fit() for rows in groups]
    errors = [
        each.model.fit(cov_type="cluster", cov_kwds={"groups": rows.firm}).bse.x
        for each, rows in zip(plain, groups, strict=True)
    ]
    page.assert_shows([each.params.x for each in plain], errors, by_influence(*plain))
    assert page.numbers("Groups compared", "r2") == approx([each.rsquared for each in plain], rel=1e-5)
    assert page.captions("Groups compared") == ["x by group"]


@pytest.mark.slow
def test_the_report_of_groups_gives_the_range_of_their_elasticities(tmp_path):
    page = Report(sr.fit_by("log(p) ~ log(w)", FRAME, "a"), tmp_path)
    oracles = [smf.ols("np.log(p) ~ np.log(w)", rows).fit() for _, rows in FRAME.groupby("a")]
    page.assert_shows(joined(oracles, "params"), joined(oracles, "bse"), by_influence(*oracles))
    low, median, high = sorted(100 * (1.01 ** each.params.iloc[1] - 1) for each in oracles)
    assert f"{-median:.3g}% lower p in the median group" in page.words
    assert f"the groups range from {-low:.3g}% lower to {high:.3g}% higher" in page.words


@pytest.mark.slow
def test_the_report_of_many_groups_lists_the_largest(tmp_path):
    page, sizes = Report(sr.fit_by("y ~ x", FRAME, ["firm", "f"]), tmp_path), FRAME.groupby(["firm", "f"]).size()
    assert f"The 50 largest of {len(sizes)} groups" in page.sections["Groups compared"]
    shown = page.table("Groups compared")[["firm", "f", "n"]].astype(int).set_index(["firm", "f"]).n
    assert shown.tolist() == sizes[shown.index].tolist()
    assert sorted(shown) == sorted(sizes.nlargest(50))
    assert page.numbers("Rows", "count") == [sizes[sizes > 2].sum(), 0, sizes[sizes <= 2].sum()]
    assert "not the same rows" not in page.sections["Rows"]


@pytest.mark.slow
def test_the_report_of_a_ridge_has_no_errors(tmp_path):
    best = sr.cross_validate("y ~ x", FRAME, penalty="ridge", alphas=[50.0], fold_key="firm").best
    page, oracle = Report(best, tmp_path), Ridge(50).fit(FRAME[["x"]], FRAME.y)
    residuals = sorted(FRAME.y - oracle.predict(FRAME[["x"]]), key=abs, reverse=True)
    page.assert_shows([oracle.intercept_, *oracle.coef_], None, residuals)
    assert list(page.table("Coefficients")) == ["term", "estimate"]
    assert "Ridge" in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_the_report_of_a_window_examines_only_its_rows(tmp_path):
    page = Report(sr.refresh(tmp_path / "m.sreg", "y ~ x + a", FRAME, partition="year", window=3, by="b").fit, tmp_path)
    recent = FRAME[FRAME.year >= 2005]
    oracles = [smf.ols("y ~ x + a", rows).fit() for _, rows in recent.groupby("b")]
    terms = ["Intercept", "x", "a[T.south]", "a[T.west]"]
    estimates, errors = (np.ravel([getattr(each, name)[terms] for each in oracles]) for name in ("params", "bse"))
    page.assert_shows(estimates, errors, by_influence(*oracles), skipped=600 - len(recent))
    assert page.captions("Coefficients over time") == [f"{term} over time" for term in terms[1:]]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_in_a_browser_names_stay_text(chromium, command, tmp_path):
    name, level = '<script>document.title="x"</script>$\\a$', "<b onload=1>&amp;"
    frame = FRAME.rename(columns={"x": name}).replace({"west": level})
    frame.assign(y=frame.y.mask(frame.index < 7)).to_parquet("t.parquet")
    assert command("fit", f"y ~ `{name}` + a", "t.parquet", "--save", "m.sreg")[0] == 0
    assert command("report", "m.sreg", "t.parquet", "--output", "r.html")[0] == 0
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = Tags(
        subprocess.run(
            [chromium, *flags, "--dump-dom", (tmp_path / "r.html").as_uri()], capture_output=True, text=True, check=True
        ).stdout
    )
    assert name in page.text and "a[T.south]" in page.text and level in page.text
    assert "missing y7" in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert [attributes["src"][:22] for tag, attributes in page.tags if tag == "img"] == ["data:image/png;base64,"] * 5
    assert level not in sr.load("m.sreg")._repr_html_()


@pytest.mark.parametrize("where", [None, "x > -9"])
def test_new_rows_need_no_cluster_or_partition(tmp_path, where):
    fit = sr.refresh(tmp_path / "m.sreg", "y ~ x + a", FRAME, partition="year", cluster="firm").fit
    found = sr.diagnose(fit, FRAME[["y", "x", "a"]], where=where)
    assert found.tests["statistic"][1].as_py() == approx(jarque_bera(smf.ols("y ~ x + a", FRAME).fit().resid)[0])
    assert "firm" not in found.influence.column_names


@pytest.mark.parametrize("columns", [["year", "firm", "x", "y"], ["year", "x", "y"]])
def test_the_report_of_a_window_names_the_column_that_is_missing(tmp_path, columns):
    rows = FRAME[["year", "firm", "x", "y"]].assign(x=FRAME.x.mask(FRAME.index % 7 == 0))
    fit = sr.refresh(tmp_path / "m.sreg", "y ~ x", rows, partition="year", window=3, cluster="firm").fit
    page = re.sub(r"<[^>]*>", " ", sr.diagnose(fit, rows[columns]).html())
    assert re.findall(r"… missing (\w+) +(\d+)", page) == [("x", str(rows.x[rows.year >= 2005].isna().sum()))]
