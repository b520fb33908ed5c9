"""Small batches of rows, and their sums by cell in fractions."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from streamreg.moments.accumulate import MomentAccumulator
from streamreg.moments.layout import Layout
from streamreg.moments.rows import Rows
from streamreg.moments.sums import COUNT
from tests.rational import assert_within, exact, value_of

# Atoms 1 and 3, dummies of key 0, and a slope of atom 2 for each level of key 1.
LAYOUT = Layout.of(4, [((), 1), ((), 3), ((0,), 0), ((1,), 2)])


def batch(random, size=60, groups=(), is_weighted=True):
    """`groups` has the number of values of each group column."""
    atoms = np.vstack([np.ones(size), random.normal([[0], [1e4], [-3]], [[1], [1], [1e-3]], (3, size))])
    keys = [pa.array(random.choice(["a", "b", "é"], size)), pa.array(random.choice([7, -1, 2**60], size))]
    weights = [random.uniform(0.5, 2, size), 2.0 ** random.integers(0, 3, size)] if is_weighted else []
    return Rows(atoms, keys, [pa.array(random.integers(0, count, size) * 10) for count in groups], *weights)


def accumulated(*batches, layout=LAYOUT, exact=True):
    accumulator = MomentAccumulator(layout, len(batches[0].groups), exact=exact)
    for rows in batches:
        accumulator.add(rows)
    return accumulator.finish()


def _labels(columns, size):
    return list(zip(*(each.to_pylist() for each in columns), strict=True)) if columns else [()] * size


def by_value(moments, keys):
    """A table's sums, by the values of the groups and levels."""
    sums, groups = moments.tables[keys], _labels(moments.groups, len(moments))
    levels = [moments.levels[key].take(codes) for key, codes in zip(keys, sums.cells[1:], strict=True)]
    labels = [groups[at] + each for at, each in zip(sums.cells[0], _labels(levels, sums.cells.shape[1]), strict=True)]
    assert len(set(labels)) == len(labels)
    return dict(zip(labels, value_of(sums.products).T, strict=True))


def assert_sums_of(moments, rows, bits=88):
    """Every cell of every table, relative to the sum of the products' sizes; and the counts of rows."""
    atoms = exact(np.asarray(rows.atoms))
    weighted = atoms if rows.weight is None else atoms * exact(rows.weight)
    assert moments.tables.keys() == moments.layout.tables.keys()
    for keys, pairs in moments.layout.tables.items():
        members, terms = defaultdict(list), atoms[pairs.left] * weighted[pairs.right]
        for row, label in enumerate(_labels([*rows.groups, *(rows.keys[key] for key in keys)], len(rows))):
            members[label].append(row)
        found, sizes = by_value(moments, keys), np.abs(terms.astype(float))
        assert found.keys() == members.keys()
        assert_within(
            np.array([found[label] for label in members]),
            np.array([terms[:, index].sum(axis=1) for index in members.values()]),
            [sizes[:, index].sum(axis=1) for index in members.values()],
            bits,
        )
    counts = defaultdict(float)
    for row, label in enumerate(_labels(rows.groups, len(rows))):
        counts[label] += 1 if rows.frequency is None else rows.frequency[row]
    assert dict(zip(_labels(moments.groups, len(moments)), moments.row_counts[COUNT], strict=True)) == counts
