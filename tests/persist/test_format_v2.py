"""A saved file describes itself: it needs neither this release's binder nor its classes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streamreg as sr
from streamreg.formula import binding
from streamreg.persist import container
from streamreg.persist.stores import open_store
from tests.persist import reader
from tests.support import assert_fits_agree, sample

pytestmark = pytest.mark.filterwarnings("ignore::streamreg.StreamregWarning")
FRAME = sample(400).assign(far=lambda rows: rows.v + 1e4)
MODELS = {
    "y ~ x * a + C(f, ref=2):b + I(far - z**2)": {"weights": "w"},
    "y ~ x + a | d ~ z + v": {"vcov": "HC1"},
    "log(p) ~ far + b | firm + year": {"cluster": "firm"},
    "count ~ x + b": {"family": "poisson", "offset": "log(p)"},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.sreg"


@pytest.fixture
def another_binder(monkeypatch):
    """Until it is undone, atoms and keys are numbered backwards, as a later release might number them."""
    bind = binding._Binder.design

    def backwards(binder):
        design = bind(binder)
        atom = [0, *range(len(design.atoms) - 1, 0, -1)]
        key = dict(enumerate(reversed(range(len(design.keys)))))

        def renumber(block):
            parts = tuple(replace(part, key=key.get(part.key)) for part in block.parts)
            return replace(block, atom=atom[block.atom], parts=parts)

        return replace(
            design,
            atoms=[design.atoms[at] for at in atom],
            keys=design.keys[::-1],
            blocks=list(map(renumber, design.blocks)),
            effects=[tuple(sorted(map(key.get, keys))) for keys in design.effects],
            clusters=[tuple(sorted(map(key.get, keys))) for keys in design.clusters],
            unforced_text=frozenset(map(key.get, design.unforced_text)),
        )

    monkeypatch.setattr(binding._Binder, "design", backwards)
    return monkeypatch


@pytest.mark.parametrize("formula", MODELS)
def test_a_reader_that_follows_the_docs_gets_the_same(path, formula):
    fit = sr.fit(formula, FRAME, **MODELS[formula])
    fit.save(path)
    version, tree = reader.read(path)
    found = reader.coefficients(tree)[()]
    assert version == 2
    assert found == {term: approx((fit.coef[term], fit.se[term])) for term in fit.coef}
    assert reader.predict(tree, FRAME) == approx(
        sr.predict(fit, FRAME).read_pandas().prediction.to_numpy(), nan_ok=True
    )


@pytest.mark.parametrize("formula", ["y ~ x * a + b + z", "y ~ x + a:b | d ~ z + v"])
def test_a_file_in_another_numbering_merges(path, formula, another_binder):
    sr.fit(formula, FRAME[:200]).save(path)
    another_binder.undo()
    rest, whole = sr.fit(formula, FRAME[200:]), sr.fit(formula, FRAME)
    assert_fits_agree(sr.merge(path, rest), whole)
    assert_fits_agree(sr.merge(rest, path), whole)
    assert_fits_agree(sr.load(path).submodel("y ~ x + a"), sr.fit("y ~ x + a", FRAME[:200]))


@pytest.mark.parametrize("is_growing", [False, True])
@pytest.mark.parametrize("formula", ["y ~ x * a + b + z", "y ~ x + b | a:f + firm"])
def test_a_file_in_another_numbering_is_refreshed_without_a_rebuild(path, formula, is_growing, another_binder):
    (folder := path.parent / "rows").mkdir()
    FRAME[:200].to_parquet(folder / "1.parquet")
    sr.refresh(path, formula, folder)
    another_binder.undo()
    if is_growing:
        FRAME[200:].to_parquet(folder / "2.parquet")
    changes = sr.refresh(path, formula, folder).changes
    assert (changes.rebuilt, changes.changed, len(changes.added)) == (False, [], is_growing)
    assert_fits_agree(sr.load(path), sr.fit(formula, folder))


def test_loading_parses_and_binds_nothing(path, monkeypatch):
    fit = sr.fit("y ~ log(p) + a | firm", FRAME, cluster="firm")
    fit.save(path)
    monkeypatch.delattr(binding, "_Binder")
    monkeypatch.delattr("streamreg.formula.parse._Parser")
    assert str(sr.load(path)) == str(fit)
    assert sr.predict(sr.load(path), FRAME).read_all() == sr.predict(fit, FRAME).read_all()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda tree: tree.update(family="tweedie"), "family 'tweedie'"),
        (lambda tree: tree["covariance"].update(estimator="HC9"), "covariance 'HC9'"),
        (lambda tree: tree["design"]["atoms"][1][0].update(call="erf"), "function 'erf'"),
        (lambda tree: tree["statistics"].update(dispersion=np.ones(1)), "statistic 'dispersion'"),
    ],
)
def test_what_a_later_release_added_is_not_called_damage(path, change, named):
    sr.fit("y ~ log(p)", FRAME).save(path)
    change(tree := container.read(store := open_store(path))[1])
    container.write(store, tree)
    with pytest.raises(sr.ModelFileError, match=f"{named}.*Upgrade"):
        sr.load(path)


def test_no_name_of_a_column_is_taken_for_an_array(path):
    rows = FRAME.assign(**{"$": pd.Categorical(FRAME.a, ["west", "south", "north"], ordered=True)})
    (fit := sr.fit("y ~ `$`", rows)).save(path)
    assert sr.load(path).tidy() == fit.tidy()
