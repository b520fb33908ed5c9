"""A family, a covariance, a transform and a store that are only registered work everywhere."""

import re
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from streamreg.families import FAMILIES
from streamreg.families.binomial import Binomial
from streamreg.families.family import Likelihood
from streamreg.formula.transforms import TRANSFORMS
from streamreg.formula.transforms.transform import Transform
from streamreg.persist import stores
from streamreg.persist.store import ModelStore
from streamreg.vcov import COVARIANCES
from streamreg.vcov.clustered import Clustered
from streamreg.vcov.heteroskedastic import HC0
from tests.support import assert_fits_agree, assert_matches, sample

FRAME = sample()
MODULES = sorted(Path(sr.__file__).parent.rglob("*.py"))


class Cloglog(Binomial):
    name, title = "cloglog", "Complementary log-log regression"

    def link(self, mean):
        return np.log(-np.log1p(-mean))

    def inverse_link(self, eta):
        return -np.expm1(-np.exp(eta))

    def likelihood(self, eta, y):
        mean, rate = self.inverse_link(eta), np.exp(eta)
        return Likelihood((y - mean) * rate / mean, rate**2 * (1 - mean) / mean, y * np.log(mean) - (1 - y) * rate)


class HC4(HC0):
    name = "HC4"

    def inflation(self, leverage):
        return 1 / (1 - leverage.h) ** np.minimum(4, leverage.h / leverage.mean)


class CR0(Clustered):
    name = "CR0"

    def correction(self, n_clusters, n_obs, k):
        return 1


def test_a_new_clustered_covariance(monkeypatch, tmp_path, strategy):
    monkeypatch.setitem(COVARIANCES, "CR0", CR0())
    FRAME.to_parquet(source := tmp_path / "t.parquet")
    expected = smf.ols("y ~ x", FRAME).fit(cov_type="cluster", cov_kwds={"groups": FRAME.firm, "use_correction": False})
    assert_matches(
        sr.fit("y ~ x", source, vcov="CR0", cluster="firm", strategy=strategy), expected.params, expected.bse
    )


def test_a_new_family(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "cloglog", Cloglog())
    family = sm.families.Binomial(sm.families.links.CLogLog())
    expected = smf.glm("hit ~ x + a", FRAME, family=family).fit(tol=1e-14)
    sr.fit("hit ~ x + a", FRAME, family="cloglog").save(tmp_path / "m.sreg")
    fit = sr.load(tmp_path / "m.sreg")
    assert_matches(fit, expected.params, expected.bse, 1e-6)
    assert (fit.deviance, fit.null_deviance) == approx((expected.deviance, expected.null_deviance))
    assert sr.predict(fit, FRAME).read_pandas().prediction.to_numpy() == approx(expected.fittedvalues, rel=1e-6)
    worst = sr.diagnose(fit, FRAME).influence.to_pylist()[0]
    assert worst["fitted"] == approx(expected.fittedvalues[FRAME.x == worst["x"]].item(), rel=1e-6)
    with pytest.raises(sr.UsageError, match="no SQL form"):  # and not the SQL of another family
        sr.scoring_sql(fit, dialect="duckdb", table="t")


def test_a_new_covariance(monkeypatch, tmp_path):
    monkeypatch.setitem(COVARIANCES, "HC4", HC4())
    plain = smf.ols("y ~ x + p", FRAME).fit()
    x, h = plain.model.exog, plain.get_influence().hat_matrix_diag
    omega = plain.resid.to_numpy() ** 2 / (1 - h) ** np.minimum(4, h / h.mean())
    sr.fit("y ~ x + p", FRAME, vcov="hc4").save(tmp_path / "m.sreg")
    bread = np.linalg.inv(x.T @ x)
    assert sr.load(tmp_path / "m.sreg").cov == approx(bread @ (x.T * omega) @ x @ bread)
    for formula, options in (("y ~ x | d ~ z", {}), ("y ~ x", {"strategy": "sql"})):
        with pytest.raises(sr.UsageError, match="HC4"):
            sr.fit(formula, FRAME, vcov="HC4", **options)


def test_a_new_transform(monkeypatch, tmp_path, strategy):
    monkeypatch.setitem(TRANSFORMS, "pmax", Transform(np.maximum, "CASE WHEN {0} > {1} THEN {0} ELSE {1} END", arity=2))
    FRAME.to_parquet(source := tmp_path / "t.parquet")
    expected = smf.ols("y ~ np.maximum(x, 0.5)", FRAME).fit()
    sr.fit("y ~ pmax(x, 0.5)", source, strategy=strategy).save(tmp_path / "m.sreg")
    fit = sr.load(tmp_path / "m.sreg")
    assert fit.coef["pmax(x, 0.5)"] == approx(expected.params.iloc[1])
    assert duckdb.sql(sr.scoring_sql(fit, source)).df().prediction.to_numpy() == approx(expected.fittedvalues)


def test_a_new_store(monkeypatch):
    class InDictionary(ModelStore):
        name = "the dictionary"

        def __init__(self, held):
            self.held = held

        @classmethod
        def at(cls, address):
            return cls(address) if isinstance(address, dict) else None

        def read(self, limit=-1):
            return self.held.get("model")

        def write(self, parts):
            self.held["model"] = b"".join(parts)

        def check_writable(self):
            pass

    monkeypatch.setattr(stores, "STORES", [*stores.STORES, InDictionary])
    sr.refresh(held := {}, "y ~ x", FRAME[FRAME.year < 2007], partition="year")
    assert sr.refresh(held, "y ~ x", FRAME, partition="year").changes.added == [2007]
    assert_fits_agree(sr.load(held), sr.fit("y ~ x", FRAME))


def in_the_source(pattern):
    return [found for path in MODULES for found in re.findall(pattern, path.read_text(), re.MULTILINE)]


def test_no_two_modules_or_classes_share_a_name():
    names = Counter([*in_the_source(r"^ *class (\w+)"), *(path.stem for path in MODULES if path.stem != "__init__")])
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_private_is_imported():
    imports = in_the_source(r"^ *((?:from \S+ )?import (?:\([^)]*\)|.*))")
    assert len(imports) > len(MODULES)
    assert [line for line in imports if re.search(r"[ .]_(?!_version__)", line)] == []
