"""Sums of batches, against sums of the rows in fractions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from streamreg.moments import accumulate
from streamreg.moments.accumulate import MomentAccumulator, grow
from streamreg.moments.layout import Layout
from streamreg.moments.rows import Dropped
from streamreg.moments.sums import COUNT, DROPPED, LOG_WEIGHT
from tests.moments.cells import LAYOUT, accumulated, assert_sums_of, batch
from tests.rational import value_of


def cut(rows, *bounds):
    return [rows.take(index) for index in np.split(np.arange(len(rows)), bounds)]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("groups", [(), (1,), (4,), (2, 3)], ids=str)
def test_batches_of_any_size_sum_to_the_rows(summation, groups, is_weighted):
    rows = batch(np.random.default_rng(0), groups=groups, is_weighted=is_weighted)
    moments = accumulated(*cut(rows, 1, 1, 4, 40), exact=False)
    assert_sums_of(moments, rows, 88 if summation == "exact" else 40)


def test_float64_sums_say_that_they_are(summation):
    """This also shows that the fixture `summation` does choose the path."""
    rows = batch(np.random.default_rng(0))
    chosen, forced = (accumulated(rows, exact=each).tables.values() for each in (False, True))
    assert {bool(sums.float64_squares.any()) for sums in chosen} == {summation == "float64"}
    assert not any(sums.float64_squares.any() for sums in forced)


@pytest.mark.usefixtures("summation")
def test_collinear_atoms_are_summed_exactly_unasked():
    rows = batch(np.random.default_rng(0))
    rows.atoms[3] = rows.atoms[1] + 1e-7 * rows.atoms[3]
    assert_sums_of(accumulated(*cut(rows, 30), layout=Layout.of(4), exact=False), rows)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.usefixtures("summation")
def test_long_runs_of_a_group_are_summed_to_that_group(is_sorted):
    random = np.random.default_rng(0)
    rows = batch(random, 20_000, (3,), is_weighted=False)
    rows = replace(rows, atoms=np.vstack([rows.atoms[0], random.integers(-99, 99, (3, 20_000))]))
    rows = rows.take(np.argsort(rows.groups[0])) if is_sorted else rows
    moments, pairs = accumulated(rows, layout=Layout.of(4), exact=False), Layout.of(4).tables[()]
    assert len(moments) == 3
    for at, group in enumerate(moments.groups[0].to_pylist()):
        atoms = rows.atoms[:, rows.groups[0].to_numpy() == group]
        assert moments.tables[()].products[0, :, at].tolist() == (atoms @ atoms.T).ravel()[pairs.flat].tolist()


def test_float64_sums_are_flushed_without_loss(monkeypatch):
    monkeypatch.setattr(accumulate, "_SMALL_INPUT", 200)
    monkeypatch.setattr(accumulate, "_PLAIN_RUN", 0)
    rows = batch(np.random.default_rng(0), 1300, is_weighted=False)
    moments = accumulated(*cut(rows, 150, 600, 1100), layout=Layout.of(4, effects=[(0,)]), exact=False)
    assert_sums_of(moments, rows, 44)


def test_counts_follow_frequencies_and_dropped_rows_keep_their_group(random):
    rows = batch(random, groups=(1,))
    dropped = Dropped([pa.array([5, 0, 5])], np.array([[1.0, 2, 4], [1, 0, 4], [0, 2, 4]]))
    accumulator = MomentAccumulator(LAYOUT, 1, input_count=2)
    accumulator.add(replace(rows, dropped=dropped))
    moments = accumulator.finish().sort()
    assert moments.groups[0].to_pylist() == [0, 5]
    assert moments.row_counts[COUNT].tolist() == [rows.frequency.sum(), 0]
    assert moments.row_counts[LOG_WEIGHT] == approx([rows.frequency @ np.log(rows.precision), 0])
    assert moments.row_counts[DROPPED:].tolist() == [[2, 5], [0, 5], [2, 4]]
    assert not value_of(moments.tables[()].products[:, :, 1]).any()


def test_sums_made_elsewhere_reach_every_table(random):
    rows = batch(random, 30, (2,), is_weighted=False)
    rows = replace(rows, atoms=np.round(rows.atoms * 64) / 64)  # so that each product is exact
    pairs, accumulator = LAYOUT.tables[()], MomentAccumulator(LAYOUT, 1)
    products = rows.atoms[pairs.left] * rows.atoms[pairs.right]
    accumulator.add_sums(rows.groups, rows.keys, np.stack([products, 0 * products]), rows.atoms**2, np.ones((1, 30)))
    assert_sums_of(accumulator.finish(), rows)


def test_growing_keeps_the_entries_and_adds_zeros():
    array = np.arange(6).reshape(2, 3)
    assert grow(array, 3) is array
    assert grow(array, 5).tolist() == [[0, 1, 2, 0, 0], [3, 4, 5, 0, 0]]
    assert grow(array, 3, axis=0).tolist() == [[0, 1, 2], [3, 4, 5], [0, 0, 0]]
