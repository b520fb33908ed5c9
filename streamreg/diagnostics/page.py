"""The report: one HTML page that needs no other file and runs no script."""

import base64
import io
import warnings
from collections.abc import Iterable
from html import escape

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from streamreg.combinations import Property, Traits
from streamreg.diagnostics import plots, wording
from streamreg.diagnostics.findings import Findings
from streamreg.moments.sums import COUNT, DROPPED, MISSING
from streamreg.results import summary, tables, text

_MOST_GROUPS = 50
_HEAD = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" '
    'content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; style-src '
    "'unsafe-inline'\">"
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2937; background: #fff;
  max-width: 62rem; margin: 0 auto; padding: 1rem; }
h1 { font-size: 1.5rem; margin-bottom: 0; } h1, p, figcaption { overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d1d5db; }
.quiet, figcaption { color: #4b5563; font-size: .9rem; white-space: pre-wrap; }
.scroll { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: .2rem .7rem; } th { border-bottom: 1px solid #6b7280; }
tbody tr:nth-child(even) { background: #f3f4f6; }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 24rem), 1fr)); gap: 1rem; }
figure { margin: 0; break-inside: avoid; } figcaption { font-weight: 600; } img { width: 100%; }
"""


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _quiet(*lines: str) -> str:
    return f'<p class="quiet">{"<br>".join(map(escape, lines))}</p>' if lines else ""


def _table(cells: text.Grid, numeric: list[bool]) -> str:
    return f'<div class="scroll">{text.as_html(cells, numeric)}</div>'


def _images(figures: dict[str, Figure]) -> str:
    def image(title: str, figure: Figure) -> str:
        png = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the caption has the name in any script
            figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        return f'<figure><figcaption>{escape(title)}</figcaption><img alt="{escape(title)}" src="{source}"></figure>'

    return f'<div class="figures">{"".join(image(*each) for each in figures.items())}</div>' if figures else ""


def _rows(findings: Findings) -> str:
    """Count the rows of the source that the report read, which need not be the one that was fitted."""
    model, profile = findings.model, findings.profile
    row_counts = profile.moments.row_counts[:, 0]
    counts = [("examined", row_counts[COUNT]), ("dropped for a missing value", row_counts[DROPPED])]
    counts += [
        (f"… missing {name}", count)
        for name, count in zip(model.design.inputs, row_counts[MISSING:], strict=True)
        if count
    ]
    counts += [("left out: a singleton, a level or group that the fit lacks, or an exact fit", profile.skipped)] * bool(
        profile.skipped
    )
    fitted = model.n_obs.sum()
    warning = [f"The model was fitted to {fitted:,.0f} rows, so these are not the same rows."] * bool(
        row_counts[COUNT] + profile.skipped < fitted or row_counts[COUNT] > fitted
    )
    return _table(
        [["rows", "count"], *([name, f"{count:,.0f}"] for name, count in counts)], [False, True]
    ) + _paragraphs(warning)


def _groups(findings: Findings, figures: dict[str, Figure]) -> str:
    model = findings.model
    if not model.design.by:
        return ""
    glance, width = tables.glance(model), len(model.design.by)
    shown = glance.select(
        [*glance.column_names[:width], "n", "sigma", "r2", *["r2_within"] * bool(model.effects), "status"]
    )
    more = [f"The {_MOST_GROUPS} largest of {len(model):,} groups."] * (len(model) > _MOST_GROUPS)
    largest = np.sort(np.argsort(-model.n_obs, kind="stable")[:_MOST_GROUPS])
    return _images(figures) + _quiet(*more) + _table(*text.grid(shown.take(largest), width))


def page(findings: Findings, tests: pa.Table, influence: pa.Table, vif: pa.Table | None) -> str:
    model, figures = findings.model, plots.figures(findings)
    described = summary.summarise(model, findings.history, grouped=bool(model.design.by))
    ranking = (
        "Cook's distance: how far the fit would move without the row. Above 1 is large."
        if Traits.of(model).has(Property.HAS_LEVERAGE)
        else "the size of the residual, since this model has no leverage."
    )
    sections = {
        "What the model says": _paragraphs(wording.about_the_fit(model)),
        "Coefficients": _table(described.cells, described.numeric)
        + _quiet(*described.footing)
        + _images(figures["fit"]),
        "Groups compared": _groups(findings, figures["groups"]),
        "Coefficients over time": _images(figures["time"]),
        "Do the residuals show a pattern?": _quiet(
            "Every row is counted; darker means more rows. The line is the mean residual, which should stay near zero."
        )
        + _images(figures["residuals"]),
        "Are the errors even and normal?": _paragraphs(wording.about_the_residuals(findings, tests))
        + _table(*text.grid(tests))
        + _images(figures["shape"])
        if len(tests)
        else "",
        "The most influential rows": _quiet(f"By {ranking}") + _table(*text.grid(influence, plain_integers=True)),
        "Variance inflation": _quiet(
            "How many times larger a coefficient's variance is because of the other terms. Above 10 is large."
        )
        + _table(*text.grid(vif))
        if vif is not None and len(vif) > 1
        else "",
        "Rows": _rows(findings),
    }
    body = "".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)
    title = escape(described.heading[0])
    return (
        f"{_HEAD}<title>{title}</title><style>{_STYLE}</style></head>"
        f"<body><h1>{title}</h1>{_quiet(*described.heading[1:])}{body}</body></html>\n"
    )


def is_report(path: str) -> bool:
    """Whether a file starts as every report does."""
    with open(path, "rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()
