import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.learning.cost_functions import FUNCTIONS, lowest_costs, sphere
from thingwatch.learning.search import Choice, Range, igwo, tune


@pytest.mark.parametrize("function", FUNCTIONS)
def test_igwo_beats_random_search_at_equal_evaluations(function):
    runs = np.array([lowest_costs(function, 400, seed) for seed in range(5)])
    assert (runs[:, 0] < runs[:, 1]).all()


@given(st.integers(1, 60), st.integers(1, 5), st.integers(0, 99))
def test_the_budget_and_the_bounds_are_kept(evaluations, dimensions, seed):
    seen = []

    def cost(point):
        seen.append(point.copy())
        return float(point.sum())

    found = igwo(cost, dimensions, evaluations, seed=seed)
    assert len(seen) == len(found.costs) == evaluations
    assert np.abs(seen).max() <= 1
    assert found.cost == min(found.costs) == found.point.sum()


def test_a_pool_gives_the_same_search():
    with ThreadPoolExecutor(2) as pool:
        spread = igwo(sphere, 4, 50, seed=3, spread=pool.map)
    assert spread.costs == igwo(sphere, 4, 50, seed=3).costs


def test_failed_candidates_never_win():
    found = igwo(lambda point: math.nan if point[0] > 0 else -point[0], 1, 40, seed=0)
    assert -0.2 < found.point[0] <= 0


def test_tune_starts_from_the_given_settings_and_finds_better_ones():
    space = {"rate": Range(1e-5, 1e-1, log=True), "depth": Range(1, 9), "kind": Choice("abc")}
    tried = []

    def cost(settings):
        tried.append(settings)
        wrong_kind = settings["kind"] != "c"
        return abs(math.log10(settings["rate"]) + 2) + abs(settings["depth"] - 7) + wrong_kind

    start = {"rate": 1e-4, "depth": 2, "kind": "b"}
    best, _ = tune(cost, space, 200, seed=0, start=start)
    assert tried[0] == {**start, "rate": pytest.approx(1e-4)}
    assert best == {"rate": pytest.approx(1e-2, rel=0.3), "depth": 7, "kind": "c"}
