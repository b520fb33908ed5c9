"""Which sums a model needs, against the pairs listed one by one."""

from itertools import product

import numpy as np
import pytest

from streamreg.moments.layout import Layout, Pairs, union
from streamreg.numerics import double_double as dd
from tests.rational import assert_within, double_double, exact, value_of

CROSSINGS = {
    "constant": [((), ())],
    "first atoms": [((), (1, 2))],
    "some atoms": [((), (2, 4))],
    "mixed": [((3,), (1, 4)), ((2,), (2,))],
    "all": [(range(5), range(5))],
}


def listed(pairs):
    return list(zip(pairs.left.tolist(), pairs.right.tolist(), strict=True))


@pytest.mark.parametrize("kind", CROSSINGS)
def test_pairs_are_the_crossings_and_their_margins(kind):
    pairs = Pairs.of(5, CROSSINGS[kind])
    expected = sorted({tuple(sorted(pair)) for a, b in CROSSINGS[kind] for pair in product([0, *a], [0, *b])})
    assert listed(pairs) == expected
    assert [expected[at] for at in pairs.squares] == [(a, b) for a, b in expected if a == b]
    assert pairs.position(pairs.right, pairs.left).tolist() == list(range(len(pairs)))
    for a, b in product(range(5), repeat=2):
        assert pairs.has(np.array([0, a]), np.array([0, b])).tolist() == [True, (min(a, b), max(a, b)) in expected]


@pytest.mark.parametrize("kind", CROSSINGS)
def test_each_pair_gets_the_product_of_its_atoms(kind):
    pairs, atoms = Pairs.of(5, CROSSINGS[kind]), np.vstack([np.ones(9), np.random.default_rng(0).normal(size=(4, 9))])
    np.testing.assert_array_equal(
        [each.copy() for each in pairs.products(atoms)], atoms[pairs.left] * atoms[pairs.right]
    )


@pytest.mark.parametrize("kind", CROSSINGS)
@pytest.mark.parametrize("slab", [4, dd.SLAB])
@pytest.mark.parametrize("shifts", [1, 3], ids=["one shift", "one for each cell"])
def test_a_shift_to_the_middle_cancels_without_loss(kind, slab, shifts, monkeypatch):
    monkeypatch.setattr(dd, "SLAB", slab)
    random, pairs = np.random.default_rng(0), Pairs.of(5, CROSSINGS[kind])
    atoms, shift = 1e6 + random.normal(size=(5, 3, 6)), -1e6 + random.normal(size=(5, shifts))
    atoms[0], shift[0] = 1, 0
    before, after = (
        (each[pairs.left] * each[pairs.right]).sum(axis=2)
        for each in (exact(atoms), exact(atoms) + exact(shift)[:, :, None])
    )
    assert_within(value_of(pairs.shift(double_double(before), shift)), after, before, 100)


def test_a_layout_has_the_product_of_any_two_columns(random):
    choices = [(), (0,), (1,), (0, 2), (1, 2)]
    blocks = [(choices[random.integers(5)], int(random.integers(4))) for _ in range(4)]
    layout = Layout.of(5, blocks, effects=[(3,)])
    for (first, a), (second, b) in product([((), 0), *blocks], [((), 0), ((3,), 0), *blocks]):
        assert (min(a, b), max(a, b)) in listed(layout.tables[tuple(sorted({*first, *second}))])
    assert len(layout.tables[()]) == 15
    assert layout.keys == sorted({3, *(key for keys, _ in blocks for key in keys)})


def test_dummies_need_no_products_of_atoms_and_effects_do_not_cross():
    layout = Layout.of(3, [((), 1), ((), 2), ((0,), 0)], effects=[(1,), (2,)])
    sums, counts = [(0, 0), (0, 1), (0, 2)], [(0, 0)]
    assert {keys: listed(pairs) for keys, pairs in layout.tables.items() if keys} == {
        (0,): sums, (1,): sums, (2,): sums, (0, 1): counts, (0, 2): counts,
    }  # fmt: skip


def test_a_union_of_keys_is_sorted_and_distinct():
    assert (union(), union((3, 9), (), (1, 3))) == ((), (1, 3, 9))
