"""POM and NPOM against R's `clm`."""

import csv

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrank import FitError
from jaxrank.ordinal import npom, pom

TERMS = {
    "wine": {"temp": ["warm"], "contact": ["yes"]},
    "housing": {"Infl": ["Medium", "High"], "Type": ["Apartment", "Atrium", "Terrace"], "Cont": ["High"]},
}


def read(name, case):
    with case["data"].open() as file:
        rows = list(csv.DictReader(file))
    terms = [(column, value) for column, values in TERMS[name].items() for value in values]
    x = np.array([[row[column] == value for column, value in terms] for row in rows], float)
    names = [column + value for column, value in terms]
    if name == "wine":
        return x, np.array([int(row["rating"]) - 1 for row in rows]), {"names": names}
    y = np.array([["Low", "Medium", "High"].index(row["Sat"]) for row in rows])
    return x, y, {"names": names, "weights": np.array([float(row["Freq"]) for row in rows])}


def as_in_clm(model, varying, sign):
    slopes = np.atleast_2d(model.coefficients)
    return np.r_[model.thresholds, sign * slopes[:, varying].T.ravel(), np.delete(slopes[0], varying)]


# Every case compiles a fit of its own, so the two precisions take turns.
CASES = [
    pytest.param(name, link, kind, (i + j + k) % 2 == 1, marks=[pytest.mark.slow] * (i + j + k > 0))
    for i, name in enumerate(reversed(TERMS))
    for j, link in enumerate(("logit", "probit", "cloglog"))
    for k, kind in enumerate(("proportional", "partial", "nonproportional"))
]


@pytest.mark.parametrize(("name", "link", "kind", "wide"), CASES)
def test_clm(reference, name, link, kind, wide):
    case = reference("ordinal_regression.json", name)
    (x, y, options), expected = read(name, case), case[link][kind]["clm"]
    varying = {"proportional": [], "partial": [x.shape[1] - 1], "nonproportional": list(range(x.shape[1]))}[kind]
    fit, options = (npom.fit, options | {"varying": varying}) if varying else (pom.fit, options)
    with jax.enable_x64(wide):
        if not case[link][kind].get("finite_mle", True):
            with pytest.raises(FitError, match=r'separated by column 0 \("tempwarm"\):.*penalty'):
                fit(x, y, link=link, **options)
            # A vanishing penalty approaches the supremum.
            result = fit(x, y, link=link, penalty=1e-9 if wide else 1e-3, **options)
            assert_allclose(result.log_likelihood, expected["loglik"], atol=1e-6 if wide else 0.01)
            return
        result = fit(x, y, link=link, **options)
        tolerance = 1e-6 if wide else 1e-4
        assert_allclose(as_in_clm(result.params, varying, -1), expected["estimate"], atol=tolerance)
        assert_allclose(as_in_clm(result.standard_errors, varying, 1), expected["se"], atol=tolerance)
        assert_allclose(result.log_likelihood, expected["loglik"], rtol=1e-9 if wide else 1e-6)
        assert_allclose(result.aic, 2 * len(expected["se"]) - 2 * expected["loglik"], rtol=1e-6)
