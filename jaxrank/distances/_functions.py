"""The nine distances.

Each takes rank vectors on the last axis, broadcasts over leading axes, and returns floats.
`normalize=True` divides by the largest value that the distance can take.
"""

import functools

import jax
from jaxtyping import Array, Float

from jaxrank._core.checks import mark, not_permutation, report
from jaxrank._core.inputs import ArrayLike, as_indices, common_shape, to_int32
from jaxrank.distances._metrics import bad_power, measure, normalized, resolve


def kendall(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """Kendall's distance: the pairs of items that the rankings order differently, at most `m(m-1)/2`.

    Example:
        >>> float(kendall([0, 2, 1], [2, 0, 1]))
        3.0
    """
    return _distance("kendall", a, b, normalize)


def footrule(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """Spearman's footrule: how far the items move in total, `sum |a - b|`, at most `floor(m²/2)`.

    Example:
        >>> float(footrule([1, 2, 0], [0, 1, 2]))
        4.0
    """
    return _distance("footrule", a, b, normalize)


def spearman(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """Spearman's distance, `sum (a - b)²`, at most `(m³ - m)/3`. It breaks the triangle inequality.

    Example:
        >>> float(spearman([1, 2, 0], [0, 1, 2]))
        6.0
    """
    return _distance("spearman", a, b, normalize)


def euclidean(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """The square root of Spearman's distance.

    Example:
        >>> float(euclidean([1, 0, 3, 2], [0, 1, 2, 3]))
        2.0
    """
    return _distance("euclidean", a, b, normalize)


def chebyshev(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """The longest move of any item, `max |a - b|`, at most `m - 1`.

    Example:
        >>> float(chebyshev([1, 2, 0], [0, 1, 2]))
        2.0
    """
    return _distance("chebyshev", a, b, normalize)


def minkowski(a: ArrayLike, b: ArrayLike, p: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """Minkowski's distance, `(sum |a - b|^p)^(1/p)`, for `p` from 1 to infinity.

    Example:
        >>> round(float(minkowski([1, 2, 0], [0, 1, 2], 3)), 4)
        2.1544
    """
    return _distance("minkowski", a, b, normalize, p)


def hamming(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """The number of items whose positions differ, at most `m`.

    Example:
        >>> float(hamming([3, 1, 0, 2], [3, 2, 1, 0]))
        3.0
    """
    return _distance("hamming", a, b, normalize)


def cayley(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """The fewest swaps of any two items that turn one ranking into the other, at most `m - 1`.

    Example:
        >>> float(cayley([2, 1, 0], [0, 1, 2]))
        1.0
    """
    return _distance("cayley", a, b, normalize)


def ulam(a: ArrayLike, b: ArrayLike, *, normalize: bool = False) -> Float[Array, "*batch"]:
    """The fewest items to take out and put back to turn one ranking into the other, at most `m - 1`.

    Example:
        >>> float(ulam([0, 2, 3, 1], [0, 2, 1, 3]))
        2.0
    """
    return _distance("ulam", a, b, normalize)


def _distance(metric: str, a: ArrayLike, b: ArrayLike, normalize: bool, p: ArrayLike | None = None) -> Array:
    metric, power = resolve(metric, p)
    result = _kernel(metric, bool(normalize), as_indices(a, "a"), as_indices(b, "b"), power)
    return report(result, not_permutation(a, "a"), not_permutation(b, "b"), bad_power(p))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _kernel(metric: str, normalize: bool, a: Array, b: Array, p: Array | None) -> tuple[Array, Array]:
    num_items = common_shape(a=a, b=b)[-1]
    distance, ok = measure(metric, to_int32(a), to_int32(b), p)
    return mark(normalized(metric, distance, num_items, p) if normalize else distance, ok)
