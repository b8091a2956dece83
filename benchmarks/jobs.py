"""Each job, its peer, and the ratio that it must reach."""

import functools
from pathlib import Path

import choix
import jax
import jax.numpy as jnp
import loops
import numpy as np
import rax
from job import Job, rankings
from scipy import stats
from scipy.spatial.distance import cdist

import jaxrank as jrk
from jaxrank.models import mallows, plackett_luce
from jaxrank.ordinal import n3pom


def two_sets(num_rows, size):
    return lambda rng: (rankings(rng, num_rows, size), rankings(rng, num_rows, size))


def scipy_kendall(a, b):
    pairs = a.shape[1] * (a.shape[1] - 1) / 2
    return np.array([(1 - stats.kendalltau(x, y).statistic) * pairs / 2 for x, y in zip(a, b, strict=True)])


def sign_product(a, b):
    first, second = np.triu_indices(a.shape[1], 1)
    a, b = (np.sign(x[:, first] - x[:, second]).astype(np.float32) for x in (a, b))
    return (len(first) - a @ b.T) / 2


NUMPY = {
    "footrule": lambda a, b: np.abs(a - b).sum(-1),
    "spearman": lambda a, b: np.square(a - b).sum(-1),
    "hamming": lambda a, b: (a != b).sum(-1),
    "chebyshev": lambda a, b: np.abs(a - b).max(-1),
}
LOOP_FLOORS = {
    "kendall": {2: None, 10: 3, 32: 3, 100: 1, 1000: 0.5},
    "ulam": {10: 2, 32: 2, 100: 1.5, 1000: None, 10**6: None},
    "cayley": {10: 1.2, 32: 1.2, 100: 0.5, 1000: None, 10**6: None},
}


def distance_jobs():
    def job(metric, size, *peer, **options):
        return Job(
            f"{metric}, m = {size}", getattr(jrk.distances, metric), two_sets(2**20 // size, size), *peer, **options
        )

    for size in (10, 32):
        yield job("kendall", size, "SciPy", scipy_kendall, 1000, peer_rows=500)
    yield job("kendall", 10**6, "SciPy", scipy_kendall, 1.3)
    for metric, floors in LOOP_FLOORS.items():
        for size, floor in floors.items():
            yield job(metric, size, "Numba", getattr(loops, metric), floor)
    for metric, peer in NUMPY.items():
        for size in (10, 32, 100, 1000):
            yield job(metric, size, "NumPy", peer, 1.5 if size <= 32 else 0.7)


def matrix_jobs():
    peers = {
        "kendall": ("NumPy", sign_product),
        "footrule": ("SciPy", functools.partial(cdist, metric="cityblock")),
        "spearman": ("SciPy", functools.partial(cdist, metric="sqeuclidean")),
        "hamming": ("SciPy", lambda a, b: np.multiply(shares := cdist(a, b, "hamming"), a.shape[1], out=shares)),
        "chebyshev": ("SciPy", functools.partial(cdist, metric="chebyshev")),
    }
    for metric, peer in peers.items():
        for size in (10, 50):
            ours = functools.partial(jrk.distances.pairwise, metric=metric)
            yield Job(f"pairwise {metric}, m = {size}", ours, two_sets(3000, size), *peer, 1.5)


def loss_jobs():
    def with_labels(shape, rng):
        return rng.standard_normal(shape, np.float32), np.float32(0.37) * rankings(rng, *shape).astype(np.float32)

    def with_ranks(shape, rng):
        return rng.standard_normal(shape, np.float32), rankings(rng, *shape)

    cases = {
        "listmle": (with_labels, jrk.losses.listmle, rax.listmle_loss),
        "plackett_luce.log_prob": (
            with_ranks,
            lambda scores, ranks: -plackett_luce.log_prob(ranks, scores).mean(),
            lambda scores, ranks: rax.listmle_loss(scores, -ranks.astype(jnp.float32)),
        ),
    }
    for name, (make, *losses) in cases.items():
        ours, theirs = (jax.jit(jax.value_and_grad(loss)) for loss in losses)
        for size in (8, 32, 128, 1024):
            data = functools.partial(make, (2**18 // size, size))
            yield Job(f"{name} with gradient, m = {size}", ours, data, "Rax", theirs, 5, peer_uses_jax=True)


def finishing_orders(rng, items):
    utilities = rng.normal(size=items.max() + 1)[items] + rng.gumbel(size=items.shape)
    return np.take_along_axis(items, np.argsort(-utilities), axis=-1)


def plackett_luce_jobs():
    def short_lists(rng):
        return (finishing_orders(rng, rankings(rng, 100_000, 1000)[:, :10]),)

    def studies(rng):
        return (finishing_orders(rng, rankings(rng, 200_000, 10).reshape(1000, 200, 10)),)

    def fit(size, orders):
        return plackett_luce.fit(jrk.Rankings.from_orders(orders, num_items=size, unlisted="absent")).params.scores

    def ilsr(size, orders):
        return choix.ilsr_rankings(size, orders.tolist())

    one = [functools.partial(function, 1000) for function in (fit, ilsr)]
    yield Job("plackett_luce.fit, 100,000 lists of 10 of 1,000", one[0], short_lists, "choix", one[1], 30)
    many = jax.jit(jax.vmap(functools.partial(fit, 10))), lambda stack: np.array([ilsr(10, x) for x in stack])
    yield Job("plackett_luce.fit, 1,000 vmapped, 200 × 10", many[0], studies, "choix", many[1], 20, peer_rows=100)


def mallows_jobs():
    def same_law(*samples):
        distances = [np.asarray(jrk.distances.kendall(x, np.arange(x.shape[1])), float) for x in samples]
        assert stats.ttest_ind(*distances).pvalue > 1e-6

    for size, floor in ((10, 4), (100, 0.7)):
        shape = 2**20 // size, size
        yield Job(
            f"mallows.sample, m = {size}",
            lambda center, shape=shape: mallows.sample(jax.random.key(0), center, 0.3, shape=shape[:1]),
            lambda _, size=size: (np.arange(size, dtype=np.int32),),
            "Numba",
            lambda _, shape=shape: loops.mallows(*shape, 0.3),
            floor,
            same_law,
        )


def n3pom_jobs():
    def real_estate(_):
        table = np.loadtxt(Path(__file__).parents[1] / "examples/data/real-estate.csv", delimiter=";", skiprows=1)
        table = np.delete(table, 270, axis=0).astype(np.float32)
        return table[:, :-1], table[:, -1]

    def like_the_authors(fit, _):
        """Their code's standardized effects at a price of 40."""
        effects = fit.params.effects(40) * jnp.asarray(real_estate(None)[0]).std(0)
        np.testing.assert_allclose(effects, [-0.62, -2.20, 0.86], atol=0.15)

    ours = functools.partial(n3pom.fit, method="mps")
    yield Job("n3pom.fit by MPS, 5,000 steps", ours, real_estate, "R, recorded", 30.0, 150, like_the_authors)


def jobs_without_floors():
    """At sizes that no kernel was tuned to."""

    def regression(size, rng):
        x = rng.standard_normal((size, 5), np.float32)
        return x, x[:, 0] + rng.logistic(size=size).astype(np.float32)

    def job(name, ours, make, peer_name="none", peer=None):
        return Job(name, ours, make, peer_name, peer, None)

    for size in (17, 300):
        rows = two_sets(2**20 // size, size)
        numpy = {
            "euclidean": (jrk.distances.euclidean, lambda a, b: np.linalg.norm(a - b, axis=1)),
            "minkowski": (
                functools.partial(jrk.distances.minkowski, p=3),
                lambda a, b: np.linalg.norm(a - b, 3, axis=1),
            ),
            "ranks_from_order": (lambda a, _: jrk.ranks_from_order(a), lambda a, _: a.argsort(1)),
            "ranks_from_scores": (lambda a, _: jrk.ranks_from_scores(a), lambda a, _: (-a).argsort(1).argsort(1)),
        }
        for name, (ours, peer) in numpy.items():
            yield job(f"{name}, m = {size}", ours, rows, "NumPy", peer)
        alone = {
            "borda": lambda a, _: jrk.aggregate.borda(a),
            "kemeny": lambda a, _: jrk.aggregate.kemeny(a),
            "mallows.log_prob": lambda a, b: mallows.log_prob(a, b[0], 0.3),
            "mallows.fit": lambda a, _: mallows.fit(a),
            "plackett_luce.sample": lambda a, _: plackett_luce.sample(jax.random.key(0), a),
        }
        for name, ours in alone.items():
            yield job(f"{name}, m = {size}", ours, rows)
    yield job(
        "nearest 5 of 3,000 by footrule, m = 17",
        lambda a, b: jrk.distances.nearest(a, b, 5, metric="footrule")[0],
        two_sets(3000, 17),
        "SciPy",
        lambda a, b: np.sort(np.partition(cdist(a, b, "cityblock"), 4)[:, :5]),
    )
    for size in (1500, 10**4, 10**5, 10**6):
        yield job(f"n3pom.fit, {size:,} × 5", n3pom.fit, functools.partial(regression, size))
    yield job(
        "n3pom.fit and 200 bootstrap refits, 1,500 × 5",
        lambda x, y: n3pom.bootstrap(jax.random.key(0), n3pom.fit(x, y)),
        functools.partial(regression, 1500),
    )


JOBS = [
    *distance_jobs(),
    *matrix_jobs(),
    *loss_jobs(),
    *plackett_luce_jobs(),
    *mallows_jobs(),
    *n3pom_jobs(),
    *jobs_without_floors(),
]
