import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import streamreg as sr
from tests.support import sample

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
FRAME, NEW = sample(), sample(200, seed=1)


def predicted(fit, source, **options):
    return sr.predict(fit, source, **options).read_pandas()


@pytest.mark.parametrize("vcov", ["iid", "HC2"])
@pytest.mark.parametrize(("interval", "name"), [("confidence", "mean"), ("prediction", "obs")])
@pytest.mark.usefixtures("summation")
def test_intervals(interval, name, vcov):
    formula = "y ~ x * a + year + b"
    oracle = smf.wls(formula, FRAME, weights=FRAME.w).fit(cov_type=vcov.replace("iid", "nonrobust"), use_t=True)
    expected = oracle.get_prediction(NEW, weights=NEW.w).summary_frame(0.2)
    found = predicted(sr.fit(formula, FRAME, weights="w", vcov=vcov), NEW, interval=interval, level=0.8, batch_rows=7)
    assert list(found.columns) == [*NEW.columns, "prediction", "lower", "upper", "residual"]
    assert found[["prediction", "lower", "upper"]].to_numpy() == approx(
        expected[["mean", f"{name}_ci_lower", f"{name}_ci_upper"]].to_numpy()
    )
    assert found.residual.to_numpy() == approx(NEW.y - expected["mean"].to_numpy())


def test_what_cannot_be_estimated_is_null():
    frame = FRAME[(FRAME.a != "north") | (FRAME.b != "no")].assign(total=lambda rows: rows.x + rows.z)
    fit = sr.fit("y ~ a * b + x + z + total + log(p)", frame)
    good = {"a": "west", "b": "no", "x": 1e3, "z": 0.1, "total": 1e3 + 0.1, "p": 1.0}
    faults = [
        {},
        {"a": "north"},
        {"a": "east"},
        {"a": None},
        {"total": 1e3},
        {"p": 0.0},
        {"x": np.inf},
        {"total": None},
    ]
    with pytest.warns(sr.StreamregWarning, match="7 of 8"):
        found = predicted(fit, pd.DataFrame([good | fault for fault in faults]), interval="confidence")
    assert found.upper.notna().tolist() == [True] + [False] * 7
    assert predicted(fit, frame).prediction.notna().all()


def test_each_row_uses_its_own_group():
    frame = FRAME[(FRAME.b == "no") | (FRAME.a != "west")]
    fits = sr.fit_by("y ~ x + a", frame, ["b", "hit"])
    found = predicted(fits, NEW.assign(hit=NEW.hit.mask(NEW.index == 0, 9)), interval="prediction")
    assert np.isnan(found.prediction[0])
    for key, rows in found[1:].groupby(["b", "hit"]):
        alone = sr.fit("y ~ x + a", frame[(frame.b == key[0]) & (frame.hit == key[1])])
        for fit in (alone, fits[key]):
            assert rows.upper.to_numpy() == approx(
                predicted(fit, rows[NEW.columns], interval="prediction").upper, nan_ok=True
            )


def test_levels_match_by_value_across_types():
    fit = sr.fit("y ~ C(f)", FRAME)
    found = predicted(fit, {"f": [1.0, 1.5, 3.0]}).prediction
    assert found.tolist() == approx([FRAME.y[FRAME.f == 1].mean(), np.nan, FRAME.y[FRAME.f == 3].mean()], nan_ok=True)


@pytest.mark.parametrize(
    ("response", "base", "added"), [("log(p)", np.e, 0), ("log10(p)", 10, 0), ("log1p(p)", np.e, 1)]
)
def test_the_original_scale(response, base, added):
    rows = FRAME.assign(p=FRAME.p**0.8)
    plain, smeared = (sr.fit(f"{response} ~ x + a", rows, smearing=each) for each in (False, True))
    logs = predicted(plain, rows, interval="prediction")
    factors = {
        "normal errors": (plain, np.exp((plain.sigma * np.log(base)) ** 2 / 2)),
        "Duan": (smeared, (base**logs.residual).mean()),
    }
    for name, (fit, factor) in factors.items():
        table = sr.predict(fit, rows, scale="original", interval="prediction").read_all()
        assert name in table.schema.field("prediction").metadata[b"scale"].decode()
        assert table["prediction"].to_numpy() == approx(base**logs.prediction * factor - added)
        assert table["upper"].to_numpy() == approx(base**logs.upper - added)
        assert table["residual"].to_numpy() == approx(rows.p - table["prediction"].to_numpy())


def test_names_and_refusals(tmp_path):
    fit = sr.fit("y ~ x", FRAME)
    with pytest.raises(sr.UsageError, match="prefix"):
        sr.predict(fit, NEW.assign(Prediction=1))
    assert sr.predict(fit, NEW.assign(prediction=1), prefix="fit_", keep="A").schema.names == [
        "a",
        "fit_prediction",
        "fit_residual",
    ]
    with pytest.raises(sr.SourceError, match="no column 'x'"):
        sr.predict(fit, {"z": [1]})
    with pytest.raises(sr.UsageError, match="logarithm"):
        sr.predict(fit, NEW, scale="original")
    NEW.to_parquet(path := tmp_path / "new.parquet")
    with pytest.raises(sr.OutputError, match="also an input"):
        sr.write_predictions(fit, path, path)
