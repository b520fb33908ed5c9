"""Each operation on sums gives the sums of the rows that it stands for."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from streamreg.moments.layout import Layout
from streamreg.moments.sums import add_by, merge
from tests.moments.cells import accumulated, assert_sums_of, batch
from tests.rational import assert_within, exact, value_of


@pytest.mark.parametrize("groups", [(), (3, 2)], ids=str)
def test_merged_parts_equal_the_whole_in_any_order(random, groups):
    rows = batch(random, groups=groups)
    a, b, c = (accumulated(rows.take(index)) for index in np.split(random.permutation(60), [2, 25]))
    assert_sums_of(merge([a, b, c]), rows)
    assert_sums_of(merge([c, merge([b, a])]), rows)


@pytest.mark.usefixtures("summation")
def test_merging_adds_up_what_was_summed_in_float64():
    part = accumulated(batch(np.random.default_rng(0)), exact=False)
    for keys, sums in merge([part, part]).tables.items():
        np.testing.assert_allclose(sums.float64_squares.sum(axis=1), 2 * part.tables[keys].float64_squares.sum(axis=1))


def test_selected_groups_come_in_the_order_asked(random):
    moments = accumulated(rows := batch(random, groups=(4,)))
    found, wanted = moments.select(np.array([3, 1])), moments.groups[0].take([3, 1]).to_pylist()
    assert found.groups[0].to_pylist() == wanted
    assert_sums_of(found, rows.take(np.flatnonzero(np.isin(rows.groups[0], wanted))))


def test_sorting_moves_the_sums_with_their_groups(random):
    rows = batch(random, groups=(3, 2))
    found = merge([accumulated(rows.take(np.array([at]))) for at in range(3)] + [accumulated(rows.take(np.r_[3:60]))])
    labels = list(zip(*(each.to_pylist() for each in found.sort().groups), strict=True))
    assert labels == sorted(labels)
    assert_sums_of(found.sort(), rows)


@pytest.mark.parametrize("keep", [slice(0), slice(1), slice(1, None)], ids=["none", "first", "last"])
def test_pooling_forgets_group_columns(keep):
    rows = batch(np.random.default_rng(0), groups=(3, 2))
    assert_sums_of(accumulated(rows).pool(keep), replace(rows, groups=rows.groups[keep]))


def test_a_label_becomes_the_first_group_column():
    rows = batch(np.random.default_rng(0), groups=(3,))
    found = accumulated(rows).add_label(pa.array(["file"]))
    assert_sums_of(found, replace(rows, groups=[pa.array(["file"] * 60), *rows.groups]))


def test_one_sum_is_found_by_its_atoms_in_either_order(random):
    moments = accumulated(rows := batch(random))
    expected = (exact(rows.atoms[2]) * exact(rows.atoms[3]) * exact(rows.weight)).sum(keepdims=True)
    for found in (moments.sum(2, 3), moments.sum(3, 2)):
        assert_within(value_of(found), expected, abs(expected), 88)


@pytest.mark.parametrize("groups", [(), (3,)], ids=str)
@pytest.mark.parametrize(
    ("layout", "atoms", "keys"),
    [
        (Layout.of(3), [0, 3, 1], []),
        (Layout.of(3, [((), 2), ((0,), 1)]), [0, 2, 3], [1]),
        (Layout.of(2, [((), 1), ((0,), 0), ((1,), 0)]), [0, 1], [1, 0]),
    ],
    ids=["atoms", "slopes", "keys swapped"],
)
def test_a_projection_equals_the_sums_of_the_smaller_model(groups, layout, atoms, keys):
    rows = batch(np.random.default_rng(0), groups=groups)
    found = accumulated(rows).project(layout, np.array(atoms), keys)
    assert found.layout is layout
    assert_sums_of(found, replace(rows, atoms=rows.atoms[atoms], keys=[rows.keys[key] for key in keys]))


def test_a_projection_that_needs_sums_that_were_not_made_is_none():
    slopes_on_key_0 = Layout.of(2, [((0,), 1)])
    assert accumulated(batch(np.random.default_rng(0))).project(slopes_on_key_0, np.array([0, 1]), [0]) is None


def test_shifted_sums_are_those_of_the_shifted_rows(random):
    moments = accumulated(rows := batch(random, groups=(3,)))
    shift = np.vstack([np.zeros(3), random.normal(size=(3, 3)) * [[1e6], [1], [0]]])
    position = [moments.groups[0].to_pylist().index(each) for each in rows.groups[0].to_pylist()]
    assert_sums_of(moments.shift(shift), replace(rows, atoms=exact(rows.atoms) + exact(shift[:, position])))


def test_columns_are_added_by_code():
    assert add_by(np.array([[1.0, 2, 4], [8, 16, 32]]), np.array([2, 0, 2]), 4).tolist() == [
        [2, 0, 5, 0],
        [16, 0, 40, 0],
    ]
    assert add_by(np.zeros((2, 0)), np.zeros(0, int), 1).dtype == float
