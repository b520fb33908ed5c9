"""Projection on several effects, against least squares on their dummies."""

import numpy as np
import pytest
import scipy.linalg
from pytest import approx

from streamreg.numerics.demean import Demeaner, EffectCodes

ROWS = 480


def panel(kind, random):
    row = np.arange(ROWS)
    worker, firm, year, age = (random.integers(0, size, ROWS) for size in (40, 12, 5, 4))
    effects = {
        "two": [worker, firm],
        "three": [worker, firm, year],
        "islands": [worker, worker % 3 * 12 + firm],
        "nested": [worker, firm, worker // 8],
        "cohorts": [year - age, year, age],
        "chain": [row // 3, row // 3 + row % 2],  # so long that plain iteration gives up
    }[kind]
    return [np.unique(each, return_inverse=True)[1] for each in effects]


def demeaner(levels, weight):
    chunks = [EffectCodes([each[rows] for each in levels], weight[rows]) for rows in np.array_split(range(ROWS), 3)]
    return Demeaner([np.bincount(each, weight) for each in levels], lambda apply: map(apply, chunks), chunks.__iter__)


def dummies(levels):
    return [np.eye(each.max() + 1)[each] for each in levels]


def on_rows(values, levels):
    return sum(each[codes] for each, codes in zip(values, levels, strict=True))


KINDS = ["two", "three", "islands", "nested", "cohorts", "chain"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_effects_give_the_weighted_projection(random, kind):
    levels, weight, columns = panel(kind, random), random.lognormal(size=ROWS), random.normal(size=(ROWS, 3))
    columns /= np.sqrt(weight @ columns**2)
    columns[:, 2] = 0
    effects, _ = demeaner(levels, weight).solve([each.T * weight @ columns for each in dummies(levels)])
    design, root = np.hstack(dummies(levels)), np.sqrt(weight)[:, None]
    expected = design @ scipy.linalg.lstsq(design * root, columns * root, cond=1e-10, lapack_driver="gelsy")[0]
    np.testing.assert_allclose(on_rows(effects, levels), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_redundancy_is_the_levels_less_the_rank_of_their_dummies(random, kind):
    levels = panel(kind, random)
    groups = [np.zeros(each.max() + 1, int) for each in levels]
    count, null = demeaner(levels, random.lognormal(size=ROWS)).redundancy(groups, 1)
    design = np.hstack(dummies(levels))
    assert count.tolist() == [design.shape[1] - np.linalg.matrix_rank(design)]
    assert on_rows(null, levels) == approx(np.zeros(ROWS), abs=1e-8)
    assert np.abs(np.concatenate(null)).max() > 1e-4


def test_each_group_has_its_own_redundancy(random):
    """The first half has three unrelated effects, and the second has cohorts, years and ages."""
    group = np.arange(ROWS) * 2 // ROWS
    halves = zip(panel("three", random), panel("cohorts", random), strict=True)
    values, levels = zip(*(np.unique(np.where(group, 100 + b, a), return_inverse=True) for a, b in halves), strict=True)
    count, _ = demeaner(levels, np.ones(ROWS)).redundancy([each // 100 for each in values], 2)
    assert count.tolist() == [2, 3]


def test_levels_share_a_component_if_rows_link_them(random):
    worker, firm = levels = panel("islands", random)
    of_worker, of_firm = demeaner(levels, np.ones(ROWS)).components(0, 1)
    assert (of_worker[worker] == of_firm[firm]).all()
    assert len(set(of_worker)) == len(set(zip(of_worker[worker], worker % 3, strict=True))) == 3
