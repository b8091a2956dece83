import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize(
    "name", ["README.md", *(pytest.param(name, marks=pytest.mark.slow) for name in list(PAGES)[1:])]
)
def test_the_code_on_each_page_runs_and_its_assertions_hold(name):
    exec(compile(PAGES[name], name, "exec"), {})


def test_the_quickstart_recovers_its_parameters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert (tmp_path / "effects.png").stat().st_size > 0
    assert names["estimate"].center.tolist() == names["center"].tolist()
    assert names["estimate"].concentration == pytest.approx(0.4, abs=1e-3)
    assert abs(names["fit"].params.scores - names["scores"]).max() < 5e-3


@pytest.mark.slow
def test_the_simulation_study_shows_which_intervals_cover():
    results = runpy.run_path(str(ROOT / "examples" / "simulation_study.py"))["results"]
    bias, error, coverage, failed = np.array(list(results.values()), float).T
    assert np.all(abs(bias) < 0.2 * error) and not failed.any()
    assert np.all((coverage[:3] > 0.93) & (coverage[:3] < 0.97)) and coverage[3] < 0.88
    assert error[0] < error[2] and error[0] < error[3]


@pytest.mark.slow
def test_the_default_beats_the_papers_algorithm_on_its_synthetic_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(ROOT / "examples" / "n3pom_paper.py"))
    assert (tmp_path / "real-estate.png").stat().st_size > 0
    # The errors that were recorded for MPS with the authors' settings: on the whole grid, and for u in [3, 6].
    ratios = names["errors"]["N³POM, continuous"] / [[0.123, 0.143, 0.177, 0.070], [0.061, 0.049, 0.074, 0.044]]
    assert np.all(ratios < 1) and np.all(ratios.prod(axis=1) ** 0.25 <= 0.6)
    assert np.isfinite(list(names["errors"].values())).all()


@pytest.mark.slow
def test_the_survival_example_finds_the_fading_benefit():
    names = runpy.run_path(str(ROOT / "examples" / "survival.py"))
    assert abs(names["survival"] - names["true_survival"]).max() < 0.05
    assert names["pvalues"][0] < 0.05 < names["pvalues"][1]
