"""The three verbs of every model of rankings, and the bootstrap. No Python library offers most of these."""

import functools
import math

import jax
import numpy as np
from job import Job

from jaxrank import inference, models

KEY = jax.random.key(0)
NUM_ROWS = 10_000


def scores(size):
    return np.linspace(1, -1, size, dtype=np.float32)


def center(size):
    return np.random.default_rng(size).permutation(size).astype(np.int32)


def around_center(concentration):
    return lambda size: (center(size), np.float32(concentration))


def correlated(size):
    return scores(size), 0.4 ** abs(np.subtract.outer(*2 * [np.arange(size)])).astype(np.float32)


CONCENTRATIONS = {"kendall": 0.3, "footrule": 0.2, "spearman": 0.03, "euclidean": 0.6, "chebyshev": 1.0}
CONCENTRATIONS |= {"hamming": 1.5, "cayley": 1.5, "ulam": 1.5}
LONG = {"spearman": 16, "euclidean": 16, "chebyshev": 16, "ulam": 30}

# The model, its options, its parameters for m items, and each m.
CASES = [
    ("uniform", {}, lambda size: (), (7, 60)),
    ("saturated", {}, lambda size: (scores(math.factorial(size)),), (7,)),
    ("plackett_luce", {}, lambda size: (scores(size),), (7, 60)),
    *(("thurstone", {"noise": noise}, lambda size: (scores(size),), (7,)) for noise in ("gumbel", "logistic")),
    ("thurstone", {"noise": "normal"}, lambda size: (scores(size),), (7, 20)),
    ("thurstone_correlated", {}, correlated, (5,)),
    *(
        ("mallows", {"metric": metric}, around_center(concentration), (7, LONG.get(metric, 60)))
        for metric, concentration in CONCENTRATIONS.items()
    ),
    *(
        ("generalized_mallows", {"by": by}, lambda size: (center(size), 0.4 + scores(size - 1) / 5), (7, 60))
        for by in ("stage", "item")
    ),
    ("mallows_two_parameter", {}, lambda size: (center(size), np.float32(1.01), np.float32(1.1)), (7, 16)),
    ("babington_smith", {}, lambda size: (np.subtract.outer(scores(size), scores(size)) / 5,), (7, 16)),
    ("mallows_bradley_terry", {}, lambda size: (scores(size) / 5,), (7, 16)),
]


def verb_jobs(name, options, params, size):
    model = getattr(models, name)

    def sample(*params):
        return model.sample(KEY, *(params or [size]), shape=(NUM_ROWS,), **options)

    def job(verb, ours, make):
        return Job(", ".join([f"{name}.{verb}", *options.values(), f"10,000 × {size}"]), ours, make, "none", None, None)

    yield job("log_prob", functools.partial(model.log_prob, **options), lambda _: (sample(*params), *params))
    yield job("sample", sample, lambda _: params)
    yield job("fit", functools.partial(model.fit, **options), lambda _: (sample(*params),))


def other_jobs():
    def job(name, ours, make):
        return Job(name, ours, make, "none", None, None)

    def rankings(_):
        return (models.plackett_luce.sample(KEY, scores(7), shape=(500,)),)

    yield job(
        "bootstrap of plackett_luce.fit, 1,000 of 500 × 7",
        lambda ranks: inference.bootstrap(KEY, models.plackett_luce.fit, ranks, 1000),
        rankings,
    )
    yield job(
        "thurstone.fit by Mosteller, 500 × 7", functools.partial(models.thurstone.fit, method="mosteller"), rankings
    )
    yield job(
        "mallows.sample_mcmc, spearman, 1,000 × 50",
        functools.partial(models.mallows.sample_mcmc, KEY, shape=(1000,), metric="spearman"),
        lambda _: (center(50), np.float32(0.01)),
    )
    yield job(
        "mallows.estimate_log_normalizer, spearman, m = 50",
        lambda concentration: models.mallows.estimate_log_normalizer(KEY, concentration, 50, metric="spearman"),
        lambda _: (np.float32(0.01),),
    )


JOBS = [
    *(
        job
        for name, options, params, sizes in CASES
        for size in sizes
        for job in verb_jobs(name, options, params(size), size)
    ),
    *other_jobs(),
]
