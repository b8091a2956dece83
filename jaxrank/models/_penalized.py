"""What the fits of scores by Newton's method share: the penalty, and words for their failures."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core import inputs
from jaxrank._core.checks import bad_amounts
from jaxrank._core.inputs import ArrayLike, Data
from jaxrank.data._sample import Sample
from jaxrank.inference._estimate import Estimate
from jaxrank.inference._fit import Status


def as_penalty(penalty: ArrayLike, data: Sample) -> Data:
    amount = inputs.as_array(penalty, "penalty")
    if amount.shape not in [(), data.weights.shape[:-1]]:
        raise ValueError(f"penalty must be one number per data set, but has shape {amount.shape}.")
    return amount


def fields(result: Estimate, data: Sample, penalty: Array, scores: Array) -> dict[str, Array]:
    """The common fields of a fit. Its data are added outside the compiled kernel, which would copy them."""
    return {
        "log_likelihood": penalty / 2 * jnp.sum(scores**2, axis=-1) - result.loss,
        "status": result.status,
        "num_steps": result.num_steps,
        "num_observations": data.weights.sum(-1),
        "penalty": penalty,
    }


def why_failed(status: Array, data: Sample, penalty: Array) -> str:
    """For invalid input, or a solver that did not converge. Host only."""
    if status == Status.INVALID_INPUT:
        return bad_amounts(penalty, "penalty")() or str(data.why_unusable())
    remedy = "Pass a larger penalty"
    if penalty.dtype != jnp.float64:
        remedy += ', or turn on 64-bit mode with jax.config.update("jax_enable_x64", True)'
    return (
        "Some items are linked so weakly, by light rows beside much heavier ones or by a very long chain, that "
        f"rounding hides their scores. {remedy}."
    )


def why_no_coefficients(noun: str, leads: np.ndarray, remedy: str = "") -> str | None:
    """A cause that lies in the columns of `leads` alone, which hold each winner's lead over its loser. Host only."""
    if (flat := ~leads.any(0)).any():
        nothing = "all zero" if noun == "covariate" else "constant among them"
        return f"{noun} {flat.argmax()} never favors either of two compared items, as it is {nothing}. Drop it."
    if (sure := (leads >= 0).all(0) | (leads <= 0).all(0)).any():
        verb = "won" if leads[:, sure.argmax()].max() > 0 else "lost"
        return f"the side that {noun} {sure.argmax()} favors always {verb} (separation). Drop that {noun}{remedy}."
    if names := redundant(noun, leads, leads):
        return f"{names} are collinear, or within rounding of it. Drop one."
    return None


def redundant(noun: str, residuals: np.ndarray, columns: np.ndarray) -> str | None:
    """The columns in a combination whose residuals vanish, if there is one. Host only."""
    scaled = residuals / np.abs(columns).max(0) / len(columns) ** 0.5
    # The padding gives every column a singular value.
    _, sizes, directions = np.linalg.svd(np.vstack([scaled, np.zeros((scaled.shape[1],) * 2)]), full_matrices=False)
    if sizes[-1] > 1000 * np.finfo(inputs.float_dtype()).eps:
        return None
    *others, last = map(str, np.flatnonzero(np.abs(directions[-1]) > 1e-3))
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
