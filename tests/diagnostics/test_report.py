import os
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
import statsmodels.formula.api as smf
from pytest import approx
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda _: sr.fit("hit ~ x", FRAME, family="binomial"), "odds of hit"),
        (lambda _: sr.fit("y ~ 1", FRAME), "accounts for 0.0%"),
        (lambda _: sr.fit("y ~ x | firm + year | d ~ z", FRAME, weights="w"), "no leverage"),
        (lambda _: sr.fit_by("y ~ x | b", FRAME, "a", cluster="firm"), "x by group"),
        (lambda _: sr.fit_by("log(p) ~ log(w)", FRAME, "a"), "the groups range from"),
        (lambda _: sr.fit_by("y ~ x", FRAME, ["firm", "f"]), "largest of"),
        (lambda _: sr.cross_validate("y ~ x", FRAME, penalty="ridge", fold_key="firm").best, "Ridge"),
        (lambda path: sr.refresh(path, "y ~ x + a", FRAME, partition="year", window=3, by="b").fit, "x over time"),
    ],
)
def test_every_kind_of_model_has_a_report(tmp_path, make, expected):
    sr.report(make(tmp_path / "m.sreg"), FRAME, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert expected in page
    assert "not the same rows" not in page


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
