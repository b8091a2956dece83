"""Why a fit of levels failed. Host only."""

from collections.abc import Iterable

import numpy as np
lazy from scipy import optimize

from jaxrank._core.checks import bad_amounts, on_host
from jaxrank._core.inputs import ArrayLike
from jaxrank.inference._fit import Status
from jaxrank.ordinal._cumulative._data import Request

BEYOND_PRECISION = (
    "the data are so close to separated, or the columns to collinear, that rounding hides the estimate if there is "
    "one. Look for outliers in x, or use fewer columns."
)


def explain(request: Request, penalty: ArrayLike, status: Status) -> str | None:
    """None if the data have no fault, so that more digits may find an estimate."""
    if status == Status.INVALID_INPUT:
        return request.why_invalid() or bad_amounts(penalty, "penalty")() or "the input is not valid."
    used = request.used()
    levels, y = np.unique(on_host(request.data.y)[used].astype(int), return_inverse=True)
    if len(levels) < 2:
        return f"y must take more than one value, but is {levels[0]} in every row."
    x = np.sum([on_host(part)[used] for part in request.data.x if part is not None], axis=0, dtype=np.float64)
    tolerance = 4 * float(np.finfo(request.dtype()).eps) ** (2 / 3)
    if found := _redundant(request, x, range(x.shape[1]), tolerance):
        few = f" {len(y)} rows cannot determine {x.shape[1]} coefficients." * (len(y) <= x.shape[1])
        advice = "Drop it."
        if request.dtype() == np.float32 and not _redundant(request, x, range(x.shape[1]), 1e-9):
            advice = (
                "That holds to the precision of float32, as it does for uncentered powers or a far outlier that "
                "columns share. Mend those, drop it, or pass float64 data in JAX's x64 mode."
            )
        return f"{found}, so its effect cannot be told apart.{few} {advice}"

    # A penalty stops any direction in which the curves are not parallel.
    varying = list(request.options.varying or ()) if on_host(penalty) == 0 and len(levels) > 2 else []
    x = (x - np.median(x, axis=0)) / x.std(0)
    for own in [[], varying][: 1 + bool(varying)]:
        if (columns := _separating(x, y, own)).size:
            return (
                f"the levels are separated by {_listed(request, columns)}: the likelihood keeps rising as an effect "
                "grows without bound, as when a group never reaches some levels. "
                + ("Pass penalty=1.0, or leave it out of varying." if own else "Drop that column, or merge groups.")
            )
    for cut in range(len(levels) - 1):
        if found := _redundant(request, x[(y == cut) | (y == cut + 1)], varying, tolerance):
            return (
                f"in the rows at levels {levels[cut]} and {levels[cut + 1]}, {found}, so its effect between them is "
                "not determined. Pass penalty=1.0, or leave it out of varying."
            )
    return None


def _listed(request: Request, columns: Iterable[int]) -> str:
    return " and ".join(map(request.label, columns))


def _redundant(request: Request, x: np.ndarray, columns: Iterable[int], tolerance: float) -> str | None:
    """Words for the first of these columns that is constant or a combination of those before it."""
    chosen = np.array(list(columns), int)
    x = x[:, chosen] - x[0, chosen]
    if (constant := ~x.any(0)).any():
        return f"{request.label(chosen[constant][0])} is constant"
    x = (x - x.mean(0)) / x.std(0) / np.sqrt(len(x))
    triangle = np.linalg.qr(np.pad(x, ((0, len(chosen)), (0, 0))), mode="r")
    for j in range(1, len(chosen)):
        parts = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j]))
        if abs(triangle[j, j]) < tolerance * max(1, parts.max()):
            others = _listed(request, chosen[:j][parts > 1e-3 * parts.max()])
            return f"{request.label(chosen[j])} is a linear function of {others}"
    return None


def _separating(x: np.ndarray, y: np.ndarray, varying: list[int]) -> np.ndarray:
    """Few columns along which some rows' intervals widen and none shrinks, by a linear program (Konis, 2007)."""
    below, above = np.flatnonzero(y < y.max()), np.flatnonzero(y > 0)
    rows, cuts = np.r_[below, above], np.r_[y[below], y[above] - 1]
    signs = np.r_[np.ones(len(below)), -np.ones(len(above))]
    shared = np.setdiff1d(np.arange(x.shape[1]), varying)
    own, rest = np.c_[np.ones(len(x)), x[:, varying]][rows] * signs[:, None], x[:, shared][rows] * signs[:, None]
    owners = np.r_[np.tile([-1, *varying], y.max()), shared]
    at = cuts[:, None] == np.arange(y.max())
    total, active = np.r_[(at.T @ own).ravel(), rest.sum(0)], np.arange(0, len(rows), -(-len(rows) // 500))
    while True:  # Only a few rows bind, so add those that the last answer breaks.
        matrix = np.c_[(at[active, :, None] * own[active, None]).reshape(len(active), -1), rest[active]]
        # The total keeps the direction well above the solver's tolerance, whether one row widens or all do.
        matrix, floors = np.vstack([matrix, total]), np.r_[np.zeros(len(active)), len(rows) ** 0.7]
        result = optimize.linprog(np.tile(owners >= 0, 2), np.c_[-matrix, matrix], -floors)
        if not result.success:
            return np.array([], int)
        direction = np.subtract(*result.x.reshape(2, -1))
        table, slopes = np.split(direction, [y.max() * own.shape[1]])
        widening = np.sum(table.reshape(y.max(), -1)[cuts] * own, axis=1) + rest @ slopes
        widening[active] = 0
        if widening.min() > -1e-7:
            return np.unique(owners[(owners >= 0) & (np.abs(direction) > 1e-7 * np.abs(direction).max())])
        active = np.union1d(active, np.argsort(widening)[:200])
