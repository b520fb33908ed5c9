"""The table "What combines" in docs/models.md is true."""

from pathlib import Path

import pytest

import streamreg as sr
from tests.support import sample

ROOT = Path(__file__).parents[2]


FEATURES = {
    "groups": {"by": "b"},
    "HC1": {"vcov": "HC1"},
    "HC3": {"vcov": "HC3"},
    "cluster": {"cluster": "firm"},
    "one effect": {"effects": " | f"},
    "two effects": {"effects": " | f + a"},
    "instruments": {"instruments": " | d ~ v"},
    "glm": {"family": "poisson"},
    "smearing": {"smearing": True},
    "strategy sql": {"strategy": "sql"},
}


def combinations():
    table = (ROOT / "docs/models.md").read_text().split("## What combines")[1]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")
    )
    return [
        (task, feature, verdict)
        for first, *verdicts in rows
        for task in first.split(", ")
        for feature, verdict in zip(header[1:], verdicts, strict=True)
        if verdict
    ]


@pytest.mark.parametrize(("task", "feature", "verdict"), combinations())
def test_what_combines(tmp_path, task, feature, verdict):
    sample(300).assign(p=lambda rows: rows.p + 1).to_parquet(source := tmp_path / "t.parquet")
    options, scanned = {**FEATURES[feature], **FEATURES.get(task, {})}, []
    formula = "log(p) ~ x + z" + options.pop("effects", "") + options.pop("instruments", "")

    def fit(**more):
        made = (sr.fit_by if "by" in options else sr.fit)(formula, source, **options, **more)
        return made["no"] if verdict == "each" else made

    def refresh(**more):
        return sr.refresh(tmp_path / "m.sreg", formula, source, partition="year", **options, **more).fit

    watched = {"progress": scanned.append}
    tasks = {
        "refresh": lambda: refresh(**watched),
        "rolling": lambda: refresh().rolling(4),
        "merge": lambda: sr.merge(fit(where="year < 2004"), fit(where="year >= 2004")),
        "predict": lambda: sr.predict(fit(), source).read_all(),
        "export": lambda: sr.scoring_sql(fit(), source),
        "report": lambda: sr.diagnose(fit(), source).influence,
        "confidence interval": lambda: sr.predict(fit(), source, interval="confidence", **watched).read_all(),
        "prediction interval": lambda: sr.predict(fit(), source, interval="prediction", **watched).read_all(),
        "wald": lambda: fit().wald("x = 0"),
        "compare": lambda: fit().compare("log(p) ~ x"),
        "submodel": lambda: fit().submodel("log(p) ~ x"),
        "cross-validation": lambda: sr.cross_validate(formula, source, folds=2, **options, **watched),
        **{name: lambda name=name: getattr(fit(), name)() for name in ("vif", "standardized", "anova", "penalize")},
    }
    attempt = tasks.get(task, lambda: fit(**watched))
    if verdict == "no":
        with pytest.raises(sr.UsageError):
            attempt()
        assert not scanned
    else:
        assert attempt()
