"""Standard test functions for a search.

Grey wolf searches are drawn to the origin, where these functions have their minimum, so each run
moves the minimum to a random place.
"""

import numpy as np

from thingwatch.learning.search import igwo

DIMENSIONS = 10


def sphere(x):
    return np.sum((100 * x) ** 2)


def rosenbrock(x):
    x = 2.048 * x + 1
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rastrigin(x):
    x = 5.12 * x
    return np.sum(x**2 - 10 * np.cos(2 * np.pi * x) + 10)


def ackley(x):
    x = 32.768 * x
    waves = np.exp(np.mean(np.cos(2 * np.pi * x)))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - waves


def griewank(x):
    x = 600 * x
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


FUNCTIONS = (sphere, rosenbrock, rastrigin, ackley, griewank)


def lowest_costs(function, evaluations, seed):
    """What IGWO and random search each reach."""
    random = np.random.default_rng([seed, 1])
    minimum = random.uniform(-0.6, 0.6, DIMENSIONS)

    def cost(point):
        return float(function(point - minimum))

    by_chance = min(map(cost, random.uniform(-1, 1, (evaluations, DIMENSIONS))))
    return igwo(cost, DIMENSIONS, evaluations, seed=seed).cost, by_chance
