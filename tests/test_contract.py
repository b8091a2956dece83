"""The conventions that every public function keeps, checked over one table."""

import dataclasses
import inspect
import subprocess
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrank as jrk
from jaxrank import aggregate, distances, inference, losses, models, permutations
from jaxrank.models import (
    babington_smith,
    bradley_terry,
    generalized_mallows,
    mallows,
    mallows_bradley_terry,
    mallows_two_parameter,
    plackett_luce,
    saturated,
    thurstone,
    thurstone_correlated,
    uniform,
)
from jaxrank.ordinal import N3POM, NPOM, POM, Censored, n3pom, npom, pom

KEY = jax.random.key(0)
MODEL = N3POM(4, response_range=(-2, 2), domain=(-1, 1), key=KEY)

# Each argument holds two cases along its first axis.
RANKS = np.array([[1, 2, 0, 3], [3, 0, 1, 2]], np.int32)
SCORES = np.array([[0.5, -1, 2, 0], [1, 0.25, -0.5, 3]], np.float32)
SHARES = np.array([0.25, 0.75], np.float32)
RATES = np.array([[0.25, 1, 0.5], [2, 0.75, 1]], np.float32)
SAMPLES = np.stack([RANKS[[0, 1, 1]], RANKS[[0, 0, 1]]])
FEATURES = np.random.default_rng(0).normal(size=(2, 24, 2)).astype(np.float32)
OUTCOMES = np.array([[1, 0.5, 0, 1, 0, 1], [0, 1, 0.5, 0, 1, 1]], np.float32)
SIDES = np.array([[0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]], np.int32)
LOGITS = np.sin(np.arange(48, dtype=np.float32)).reshape(2, 24)
COVARIANCE = np.eye(4, dtype=np.float32) + 0.25 * np.eye(4, dtype=np.float32)[::-1]
LEVELS = POM([-1.0, 0, 1], SCORES[0] / 4), NPOM([-2.0, 0, 2], np.outer(RATES[0], SCORES[0]) / 8)
GRADES = np.tile(np.arange(3, dtype=np.int32), (2, 8))
MASK = np.array([True, True, False, True])


@dataclasses.dataclass
class Entry:
    function: Callable
    args: tuple
    call: Callable | None = None
    """How to call it, if not on `args` alone."""

    bad: float | None = -1
    """A value that is not valid in the first argument."""

    smooth: int | None = None
    """The index of a differentiable argument."""

    masked: bool = False
    broadcasts: bool = True
    slow: bool = False

    def __call__(self, *args, **options):
        return self.call(self.function, *args, **options) if self.call else self.function(*args, **options)


def fitted(fit, *args, **options):
    result = fit(*args, **options)
    return result.params, result.log_likelihood


def penalized(fit, data):
    return fitted(fit, data, penalty=1)


def drawn(sample, *params):
    """The parameters must leave no doubt about the draw, which would depend on the batch."""
    return sample(KEY, *params)


def games(outcomes):
    return jrk.Comparisons(*SIDES, outcomes, num_items=4)


def gaps(scores):
    return jnp.asarray(scores)[..., None] - jnp.asarray(scores)[..., None, :]


def rough_fit():
    return n3pom.fit(FEATURES[0, :, :1], FEATURES[0, :, 1], penalty=1, num_steps=1)


def draws(penalty):
    return n3pom.bootstrap(KEY, rough_fit(), 3, penalty=penalty)


def weights_of(make, rows, **options):
    return make(rows, num_items=4, **options).weights.sum(-1)


TABLE = [
    *(Entry(f, (RANKS,)) for f in (jrk.ranks_from_order, jrk.order_from_ranks, permutations.inverse)),
    *(Entry(f, (RANKS,)) for f in (permutations.reverse, permutations.lehmer_code)),
    Entry(jrk.ranks_from_scores, (SCORES,), bad=np.nan, masked=True),
    Entry(permutations.compose, (RANKS, RANKS[::-1])),
    Entry(permutations.is_permutation, (RANKS,), bad=None),
    Entry(permutations.from_lehmer_code, (np.array([[1, 1, 0, 0], [3, 0, 1, 0]], np.int32),)),
    *(
        Entry(getattr(distances, name), (RANKS, RANKS[::-1]))
        for name in ("kendall", "footrule", "spearman", "euclidean", "chebyshev", "hamming", "cayley", "ulam")
    ),
    Entry(distances.minkowski, (RANKS, RANKS[::-1]), lambda f, a, b: f(a, b, 3)),
    Entry(distances.pairwise, (SAMPLES[:, :1], SAMPLES[::-1])),
    Entry(distances.nearest, (RANKS,), lambda f, queries: f(queries, SAMPLES[0], 2)),
    Entry(jrk.Rankings, (SAMPLES,), weights_of, masked=True),
    Entry(jrk.Rankings.from_orders, (SAMPLES,), weights_of),
    Entry(aggregate.borda, (SAMPLES,), lambda f, data: f(data)[:2]),
    Entry(aggregate.kemeny, (SAMPLES,), lambda f, data: f(data)[:2]),
    Entry(aggregate.center, (SAMPLES,), lambda f, data: f(data, metric="footrule")[:2]),
    Entry(jrk.Comparisons, (OUTCOMES,), lambda f, outcomes: f(*SIDES, outcomes, num_items=4).weights.sum(-1)),
    Entry(plackett_luce.log_prob, (RANKS, SCORES), smooth=1, masked=True),
    Entry(plackett_luce.sample, (SCORES,), lambda f, scores: f(KEY, 1000 * jnp.asarray(scores)), bad=np.nan),
    Entry(plackett_luce.fit, (SAMPLES,), lambda f, data: fitted(f, data, ties="efron", penalty=1), slow=True),
    Entry(mallows.log_prob, (RANKS, RANKS[::-1], SHARES), smooth=2, masked=True),
    Entry(mallows.log_normalizer, (SHARES,), lambda f, concentration: f(concentration, 4), smooth=0),
    Entry(mallows.sample, (RANKS, 200 * SHARES), drawn),
    Entry(mallows.fit, (SAMPLES,), fitted, slow=True),
    Entry(mallows.sample_mcmc, (RANKS, 200 * SHARES), lambda f, *params: f(KEY, *params, metric="spearman"), slow=True),
    Entry(
        mallows.estimate_log_normalizer,
        (SHARES,),
        lambda f, concentration: f(KEY, concentration, 4, metric="spearman"),
        slow=True,
    ),
    Entry(uniform.log_prob, (RANKS,), masked=True),
    Entry(uniform.fit, (SAMPLES,), fitted),
    Entry(bradley_terry.log_prob, (OUTCOMES, SCORES), lambda f, y, x: f(games(y), x, draw=0.0).sum(-1), smooth=1),
    Entry(
        bradley_terry.sample,
        (SCORES,),
        lambda f, x: f(KEY, games(OUTCOMES[0]), 1000 * jnp.asarray(x)).weights.sum(-1),
        bad=np.nan,
    ),
    *(
        dataclasses.replace(entry, slow=True)
        for entry in [
            Entry(saturated.log_prob, (RANKS, LOGITS), smooth=1, masked=True),
            Entry(saturated.sample, (1e5 * LOGITS,), drawn, bad=np.nan),
            Entry(saturated.fit, (SAMPLES,), lambda f, data: f(data).log_likelihood),
            Entry(bradley_terry.fit, (OUTCOMES,), lambda f, outcomes: penalized(f, games(outcomes))),
            *(
                Entry(model.log_prob, (RANKS, SCORES), smooth=1, masked=True)
                for model in (mallows_bradley_terry, thurstone)
            ),
            *(Entry(model.sample, (1000 * SCORES,), drawn, bad=np.nan) for model in (mallows_bradley_terry, thurstone)),
            Entry(
                babington_smith.log_prob,
                (RANKS, SCORES),
                lambda f, r, x, **o: f(r, gaps(x), **o),
                smooth=1,
                masked=True,
            ),
            Entry(babington_smith.sample, (1000 * SCORES,), lambda f, x: f(KEY, gaps(x)), bad=np.nan),
            Entry(mallows_two_parameter.log_prob, (RANKS, RANKS[::-1], 1 + SHARES, 2 - SHARES), smooth=2, masked=True),
            Entry(mallows_two_parameter.sample, (RANKS, 1000 * SHARES, 1000 * SHARES), drawn),
            Entry(generalized_mallows.log_prob, (RANKS, RANKS[::-1], RATES), smooth=2, masked=True),
            Entry(generalized_mallows.sample, (RANKS, 200 * RATES), drawn),
            *(
                Entry(f, (RANKS, SCORES), lambda f, r, x, **o: f(r, x, COVARIANCE, **o), smooth=smooth, masked=True)
                for f, smooth in [(thurstone_correlated.log_prob, 1), (thurstone_correlated.log_prob_error, None)]
            ),
            Entry(thurstone_correlated.sample, (1000 * SCORES,), lambda f, x: f(KEY, x, COVARIANCE), bad=np.nan),
            *(
                Entry(model.fit, (SAMPLES,), penalized)
                for model in (
                    babington_smith,
                    generalized_mallows,
                    mallows_bradley_terry,
                    mallows_two_parameter,
                    thurstone,
                    thurstone_correlated,
                )
            ),
        ]
    ),
    *(
        Entry(f, (FEATURES,), bad=None, broadcasts=False)
        for f in (inference.difference_intervals, inference.rank_intervals)
    ),
    Entry(
        inference.bootstrap,
        (SAMPLES,),
        lambda f, data: f(KEY, aggregate.borda, data, 3).cost,
        slow=True,
        broadcasts=False,
    ),
    Entry(
        inference.likelihood_ratio_test,
        (SAMPLES,),
        lambda f, data: f(uniform.fit(data), saturated.fit(data)),
        slow=True,
    ),
    Entry(
        losses.listmle,
        (RANKS, SCORES),
        lambda f, labels, scores, **options: f(scores, labels, reduce_fn=None, **options),
        bad=np.nan,
        smooth=1,
        masked=True,
    ),
    *(Entry(f, (SCORES, SHARES), bad=np.inf, smooth=1) for f in (MODEL.log_prob, MODEL.cdf, MODEL.quantile)),
    *(
        Entry(f, (SCORES, SHARES), bad=np.inf, smooth=1, slow=True)
        for f in (MODEL.pdf, MODEL.survival, MODEL.hazard, MODEL.cumulative_hazard)
    ),
    *(Entry(f, (SCORES, RANKS[:, 0]), bad=np.inf) for model in LEVELS for f in (model.log_prob, model.cdf)),
    *(Entry(model.quantile, (SCORES, SHARES), bad=np.inf) for model in LEVELS),
    *(Entry(model.effects, (GRADES[:, 0],), broadcasts=False) for model in LEVELS),
    *(Entry(f, (SCORES,), bad=np.nan) for f in (LEVELS[0].probabilities, LEVELS[1].probabilities, LEVELS[1].margin)),
    Entry(LEVELS[0].sample, (1000 * SCORES,), drawn, bad=np.nan),
    *(
        Entry(f, (FEATURES, GRADES), call, bad=np.nan, broadcasts=False, slow=True)
        for f, call in [
            (pom.fit, lambda f, x, y: fitted(f, x, y, num_levels=3)),
            (npom.fit, lambda f, x, y: fitted(f, x, y, num_levels=3, penalty=1)),
            (pom.proportional_odds_test, lambda f, x, y: f(x, y, num_levels=3)),
        ]
    ),
    Entry(
        jrk.ordinal.train,
        (FEATURES, GRADES),
        lambda f, x, y: f(POM([-1.0, 1], [0.0, 0]), x, y, key=KEY, num_steps=2).thresholds,
        bad=np.nan,
        broadcasts=False,
        slow=True,
    ),
    Entry(MODEL.mean, (SCORES,), bad=np.inf, slow=True),
    Entry(Censored, (SHARES,), lambda f, lower: MODEL.log_prob(SCORES[0], f(lower, 2)), bad=np.nan, smooth=0),
    Entry(n3pom.bootstrap, (SHARES,), lambda f, penalty: draws(penalty).effects(0.0), broadcasts=False, slow=True),
    Entry(n3pom.bands, (SHARES,), lambda f, y: f(rough_fit(), draws(1.0), y), bad=np.nan, slow=True),
    Entry(n3pom.variation_test, (SHARES,), lambda f, x: f(rough_fit(), draws(x)), broadcasts=False, slow=True),
    Entry(MODEL.effects, (SHARES,), bad=np.nan, smooth=0),
    Entry(MODEL.penalty, (SHARES,), smooth=0, broadcasts=False),
    Entry(MODEL.sample, (SCORES,), lambda f, x: jnp.sign(f(KEY, x) + 100), bad=np.nan),
    Entry(
        N3POM.from_data,
        (FEATURES[..., :1], FEATURES[..., 1]),
        lambda f, x, y: f(x, y, key=KEY).curves.slopes,
        bad=np.nan,
        broadcasts=False,
    ),
    Entry(
        n3pom.fit,
        (FEATURES[..., :1], FEATURES[..., 1]),
        lambda f, x, y: f(x, y, penalty=1, num_steps=1).log_likelihood,
        slow=True,
        bad=np.nan,
        broadcasts=False,
    ),
]

# These take no array of data, and have their own tests.
WITHOUT_DATA = [
    *(
        permutations.identity,
        permutations.all_rankings,
        uniform.sample,
        jrk.ordinal.mps,
        N3POM,
        POM,
        NPOM,
        pom.ProportionalOddsTest,
    ),
    *(jrk.Fit, jrk.FitError, inference.Status, inference.Interval, inference.LikelihoodRatio, n3pom.VariationTest),
    *(aggregate.Consensus, mallows.NormalizerEstimate, *(getattr(models, name).Params for name in models.__all__)),
]


def over(entries):
    def name(entry):
        module = [part for part in entry.function.__module__.split(".") if not part.startswith("_")][-1]
        return f"{module}.{entry.function.__name__}"

    cases = [pytest.param(entry, id=name(entry), marks=[pytest.mark.slow] * entry.slow) for entry in entries]
    return pytest.mark.parametrize("entry", cases)


def assert_same(found, expected):
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-4, atol=1e-5), found, expected)


def case(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def test_the_table_has_every_public_name():
    def public(module):
        for name in module.__all__:
            value = getattr(module, name)
            yield from public(value) if inspect.ismodule(value) else [value]

    listed = [entry.function for entry in TABLE] + WITHOUT_DATA
    assert [value for value in public(jrk) if value not in listed] == []


@over(TABLE)
def test_conventions(entry):
    """One test for each function, so that its checks share their compiled code."""
    singles = [entry(*case(entry.args, i)) for i in range(2)]
    expected = jax.tree.map(lambda *x: np.stack(x), *singles)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(expected)} <= {"float32", "int32", "bool"}
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(expected))
    if entry.broadcasts:
        assert_same(entry(*(x.tolist() for x in entry.args)), expected)

    first, *others = entry.args
    first = first.astype(np.float32) if entry.bad is not None and not np.isfinite(entry.bad) else first.copy()
    traced = jax.jit(jax.vmap(entry.__call__))
    assert_same(traced(first, *others), expected)
    jax.export.export(traced, platforms=["cuda", "tpu"])(first, *others)

    if entry.bad is not None:
        first.flat[0] = entry.bad
        with pytest.raises(ValueError, match=r"must be|not a permutation|not an item id"):
            entry(*case((first, *others), 0))
        found = traced(first, *others)
        assert_same(case(found, 1), singles[1])
        for leaf in jax.tree.leaves(case(found, 0)):
            assert np.all(leaf == -1 if leaf.dtype == np.int32 else np.isnan(leaf))


@over([entry for entry in TABLE if entry.broadcasts])
def test_shapes_and_types_without_running(entry):
    def result(convert):
        return jax.tree.leaves(jax.eval_shape(entry.__call__, *map(convert, entry.args)))

    plain = result(lambda x: x)
    narrow = result(lambda x: x.astype(np.uint8 if x.dtype == np.int32 else jnp.bfloat16))
    assert [(x.shape, x.dtype) for x in narrow] == [(x.shape, x.dtype) for x in plain]
    if entry.args[0] is not SAMPLES and entry.args[0] is not OUTCOMES:  # A sample needs rows.
        assert [x.shape for x in result(lambda x: x[:0])] == [(0, *x.shape[1:]) for x in plain]
    with jax.enable_x64():
        wide = result(lambda x: x.astype(np.int64 if x.dtype == np.int32 else np.float64))
    assert [x.dtype for x in wide] == [np.float64 if x.dtype == np.float32 else x.dtype for x in plain]


@over([entry for entry in TABLE if entry.smooth is not None])
def test_gradients_match_differences_and_show_bad_input(entry):
    index, (first, *others) = entry.smooth, entry.args
    args = [first.astype(np.float32), *others]

    def total(*args):
        return entry(*args).sum()

    both = jax.jit(jax.vmap(jax.value_and_grad(total, index)))
    direction = 0.01 * np.arange(1, args[index].size + 1, dtype=np.float32).reshape(args[index].shape) ** 0.5
    above, below = (both(*args[:index], args[index] + h, *args[index + 1 :])[0] for h in (direction, -direction))
    assert_allclose((both(*args)[1] * direction).reshape(2, -1).sum(1), (above - below) / 2, rtol=5e-3, atol=1e-6)
    args[0].flat[0] = entry.bad
    gradient = both(*args)[1]
    assert np.isnan(gradient[0]).any() and np.isfinite(gradient[1]).all()


@over([entry for entry in TABLE if entry.masked])
def test_masked_slots_may_hold_anything(entry):
    first, *others = entry.args
    results = [entry(np.where(MASK, first, junk).astype(np.float32), *others, where=MASK) for junk in (0, np.nan, -7)]
    assert np.isfinite(results).all()
    assert_same(results[1:], results[:1] * 2)


def test_import_changes_no_setting_and_rows_can_be_sharded():
    program = """
import equinox, jax, numpy as np, optax
jax.config.update("jax_num_cpu_devices", 2)
before = dict(jax.config.values)
import jaxrank as jrk
from jaxrank import *
from jaxrank.models import *
assert not jax.live_arrays()  # Packages load on first use, which may be under a trace.
assert before == {name: jax.config.values[name] for name in before}
ranks = np.random.default_rng(0).permuted(np.tile(np.arange(5), (8, 1)), axis=1)
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["rows"]), jax.P("rows"))
for f in (
    lambda r: jrk.distances.kendall(r, np.arange(5)),
    lambda r: jax.grad(jrk.losses.listmle)(r / 2, r // 2),
    lambda r: jrk.aggregate.borda(r).cost,
):
    np.testing.assert_allclose(f(jax.device_put(ranks, sharding)), f(ranks), atol=1e-6)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
