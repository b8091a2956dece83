"""What `n3pom.fit` returns."""

from typing import NoReturn

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrank._core.inputs import ArrayLike
from jaxrank.inference._fit import Fit
from jaxrank.inference._summary import Table
from jaxrank.ordinal._censored import Censored
from jaxrank.ordinal._model import N3POM
from jaxrank.ordinal._response import quantiles
from jaxrank.ordinal._sample import Rows


class N3POMFit(Fit[N3POM]):
    """Beside what every `Fit` has, `penalty` is each covariate's strength. It has no AIC or standard errors."""

    penalty: Float[Array, "*batch d"]
    rows: Rows
    method: str = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    @property
    def num_params(self) -> NoReturn:
        raise NotImplementedError("N³POM has no parameter count, and so no AIC or BIC; compare held-out log_prob.")

    def log_prob(self, x: ArrayLike, y: ArrayLike | Censored) -> Array:
        return self.params.log_prob(x, y)

    def sample(self, key: PRNGKeyArray, x: ArrayLike, shape: tuple[int, ...] = ()) -> Array:
        return self.params.sample(key, x, shape=shape)

    @property
    def covariance(self) -> NoReturn:
        raise NotImplementedError(
            "N³POM's weights are not identified, so they have no standard errors. For the spread of the effects, "
            "use n3pom.bootstrap and n3pom.bands."
        )

    @property
    def standard_errors(self) -> N3POM:
        return self.covariance

    def _describe(self) -> Table:
        scale = self.params.frame.y
        standard = quantiles(self.rows.u, self.rows.weights, (0.25, 0.5, 0.75))
        quartiles = np.asarray(scale.offset(standard), np.float64) + float(scale.affine.origin)
        digits = 4 + int(np.log10(np.abs(quartiles).max() / np.ptp(quartiles) + 1)) if np.ptp(quartiles) > 0 else 6
        columns = np.asarray(self.params.effects(quartiles)).tolist()
        header = ["covariate", *(f"y = {y:.{digits}g}" for y in quartiles)]
        if self.method == "auto":
            columns, header = [*columns, self.penalty.tolist()], [*header, "penalty"]
        names = self.names or [f"x[{k}]" for k in range(len(self.penalty))]
        title = f"N³POM (method={self.method}, link={self.params.link}): effects at the quartiles of y"
        return title, header, list(zip(names, *columns, strict=True))
