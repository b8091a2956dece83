"""The public fit, its checks and its result."""

import functools
from collections.abc import Iterable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.checks import bad_amounts, spoil, valid_amounts
from jaxrank._core.inputs import ArrayLike
from jaxrank.data._ids import as_names
from jaxrank.inference._fit import Status, has_estimate, status_of
from jaxrank.ordinal._censored import Censored, Spans
from jaxrank.ordinal._curves import DEFAULT_INTERVALS, DEFAULT_WIDTH
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import LINKS
from jaxrank.ordinal._model import DOMAINS, as_strength, assemble
from jaxrank.ordinal._mps import check_optimizer
from jaxrank.ordinal._repair import BOUNDS
from jaxrank.ordinal._sample import Axes, Rows, Sample
from jaxrank.ordinal.n3pom import _paper, _separation, _smooth, _ties
from jaxrank.ordinal.n3pom._result import N3POMFit

MAX_DESIGN_CELLS, MAX_SELECTED_FEATURES = 2**29, 1000
_DEFAULTS = {"auto": (DEFAULT_WIDTH, 1000, "box"), "mps": (50, 5000, "ball")}


def fit(
    x: ArrayLike,
    y: ArrayLike | Censored,
    *,
    weights: ArrayLike | None = None,
    key: PRNGKeyArray | None = None,
    method: str = "auto",
    link: str = "logit",
    domain: str | None = None,
    penalty: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    bound: str | None = None,
    width: int | None = None,
    num_steps: int | None = None,
    names: Iterable[object] | None = None,
) -> N3POMFit:
    """Fit an `N3POM`, found in the result's `params`.

    Both methods take a fixed number of steps; `converged` says that they ended at a monotone model that is
    not clearly worse than one without covariates.

    Args:
        x: `[n, d]` covariates, in any units.
        y: `[n]` exact responses, or a `Censored` for survival times, grades, and rounded or clipped values.
        weights: A row counts as this many repeated rows. Rows of weight 0 may hold NaN.
        key: Seeds `method="mps"`, which has a fixed seed by default. The default method draws nothing.
        method: `"auto"` maximizes a penalized likelihood. `"mps"` is the paper's algorithm: minibatch steps on both
            layers, without a penalty.
        link: As in `N3POM`.
        domain: `"box"` or `"ball"`, around the rows. By default the box, or for `"mps"` the ball.
        penalty: For `"auto"`: the strength in `N3POM.penalty`, or one for each covariate. By default the data
            choose, and an effect that shows no sign of varying is held constant.
        optimizer: For `"mps"`: any Optax optimizer, in place of the paper's stochastic gradient descent.
        bound: For `"mps"`: as in `mps`, but `"paper"` by default.
        width: Hidden units for each effect: 12 for `"auto"`, 50 for `"mps"`.
        num_steps: 1,000 for `"auto"`, 5,000 for `"mps"`.
        names: One per covariate, for the summary.

    Raises:
        FitError: If the likelihood has no bound: exact responses are a linear function of `x`, take only a few
            values or pile up at one end; the covariates separate censored ones, or put a few rows in perfect order.

    Example:
        >>> x, noise = jax.random.logistic(jax.random.key(0), (2, 2000))
        >>> model = fit(x[:, None], 2 * x + noise, penalty=1.0).params
        >>> round(float(model.effects(0.0)[0]))
        2
    """
    inputs.check_option(method, "method", _DEFAULTS)
    inputs.check_option(link, "link", LINKS)
    inputs.check_option(domain := _DEFAULTS[method][2] if domain is None else domain, "domain", DOMAINS)
    foreign = {"optimizer": optimizer, "bound": bound} if method == "auto" else {"penalty": penalty}
    for name, value in foreign.items():
        if value is not None:
            raise ValueError(f'method="{method}" takes no {name}.')
    check_optimizer(optimizer)
    inputs.check_option(bound := "paper" if bound is None else bound, "bound", BOUNDS)
    width = inputs.as_size(_DEFAULTS[method][0] if width is None else width, "width")
    num_steps = inputs.as_size(_DEFAULTS[method][1] if num_steps is None else num_steps, "num_steps")
    sample, labels = Sample.of(x, y, weights), as_names(names)
    size, num_features = sample.x.high.shape
    if labels is not None and len(labels) != num_features:
        raise ValueError(f"there are {len(labels)} names for {num_features} covariates.")
    _check_size(size, num_features, width, method, penalty is None)
    amount = None if penalty is None else as_strength(penalty, "penalty", num_features)

    def explain(result: N3POMFit) -> str:
        if result.status == Status.INVALID_INPUT:
            return bad_amounts(penalty, "penalty")() or sample.why_invalid()
        frame, rows, _ = sample.standardize("box")
        if result.status == Status.NOT_CONVERGED:
            if method == "mps" and _paper.is_crowded(rows):
                return "Nearly all of y lies in a ninth of its range. The default method handles skew and outliers."
            return "It ended worse than a model without covariates; take more steps, or lower the learning rate."
        if (faults := _tie_faults(sample, frame, rows)).any():
            return _ties.CAUSES[faults.argmax()]
        if (count := int(jnp.sum(rows.weights > 0))) <= num_features + 1:
            column = repr(labels[count - 2]) if labels else count - 2
            return f"{count} rows are too few for {num_features} covariates. Drop column {column} and those after it."
        few = _separation.are_few(rows)
        if isinstance(y, Censored):
            return _separation.CAUSE + (f" Or {_separation.TOO_FEW}" if few else "")
        if few:
            return _separation.TOO_FEW
        return "y is a linear function of x, up to rounding. Use more rows or fewer covariates."

    return _fit(method, link, domain, optimizer, bound, width, num_steps, labels, key, sample, amount)._or_raise(
        explain
    )


def _check_size(num_rows: int, num_features: int, width: int, method: str, selects: bool) -> None:
    at_once = _smooth.batch_size(num_rows) if method == "auto" else num_rows
    if max(at_once * num_features * width, num_rows * (DEFAULT_INTERVALS + num_features)) > MAX_DESIGN_CELLS:
        raise ValueError(
            f"{num_rows} rows, {num_features} covariates and {width} units pass the limit of 2^29 numbers at a time. "
            "Train N3POM.from_data on minibatches instead, with ordinal.train."
        )
    if method == "auto" and selects and num_features > MAX_SELECTED_FEATURES:
        raise ValueError(f"the penalties are chosen for up to {MAX_SELECTED_FEATURES} covariates; pass a penalty.")


@functools.partial(jax.jit, static_argnums=range(8))
def _fit(
    method: str,
    link: str,
    domain: str,
    optimizer: optax.GradientTransformation | None,
    bound: str,
    width: int,
    num_steps: int,
    names: tuple[str, ...] | None,
    key: Array | None,
    sample: Sample,
    penalty: Array | None,
) -> N3POMFit:
    sample, penalty = _no_gradient((sample, penalty))
    frame, rows, valid = sample.standardize(domain)
    dtype, law, axes = rows.u.dtype, LINKS[link], Axes.of(rows)
    if penalty is not None:
        valid, penalty = valid & valid_amounts(penalty).all(), penalty.astype(dtype)
    exists, resolved = ~_tie_faults(sample, frame, rows).any(), jnp.array(True)
    if method == "auto":
        frame, rows = sample.bend(frame, rows, axes)
        exists &= rows.least_squares(axes)[2] > 300 * jnp.finfo(dtype).eps
        curves, penalty = _smooth.fit(law, frame, rows, axes, penalty, width, num_steps)
        exists &= ~_separation.is_interpolated(law, rows, axes, curves)
    else:
        key = jax.random.key(0) if key is None else key
        curves, penalty = (
            _paper.fit(key, law, frame, rows, optimizer, bound, width, num_steps),
            jnp.zeros_like(rows.z[0]),
        )
        resolved = ~_paper.is_crowded(rows)
    terms = rows.log_likelihoods(law, curves)
    value = jnp.sum(rows.weights * (terms + jnp.where(rows.weights > 0, Spans.of(sample.y, frame.y)[1], 0)))
    resolved &= _beats_no_covariates(terms, rows)
    status = status_of(valid, exists & ~(resolved & _separation.is_separated(law, rows, axes, curves)), resolved)
    curves, value = jax.tree.map(lambda x: spoil(x, has_estimate(status)), (curves, value))
    common = assemble(curves.unshared(), frame, link), value, status, jnp.int32(num_steps), rows.weights.sum()
    return N3POMFit(*common, penalty, rows, method, num_steps, names)


def _tie_faults(sample: Sample, frame: Frame, rows: Rows) -> Array:
    return _ties.faults(sample.ends().minus(frame.y.affine.origin)[0], rows.weights * rows.spans.exact)


def _beats_no_covariates(terms: Array, rows: Rows) -> Array:
    """Within half a unit per row, against a logistic law with the mean and variance of `u`."""
    share, logistic = rows.weights / rows.weights.sum(), LINKS["logit"]
    mean = jnp.sum(share * rows.u)
    slope = logistic.deviation / jnp.sqrt(jnp.sum(share * (rows.u - mean) ** 2))
    baseline = rows.spans.log_likelihood(logistic, *rows.spans.pair(lambda u: (slope * (u - mean), slope)))
    return jnp.sum(share * (terms - baseline)) > -0.5


@jax.custom_jvp
def _no_gradient(inputs: Any) -> Any:
    return inputs


@_no_gradient.defjvp
def _(*_: Any) -> NoReturn:
    raise NotImplementedError("n3pom.fit is not differentiable; train an N3POM inside your own model, with mps().")
