import numpy as np
import pytest

from mkscale.io.store import Store, write_dataset
from mkscale.study.jobs.reference import singular_values, volume_fraction_r2
from mkscale.study.provenance import imports_of
from oracles import counted_statistics, dense_pca, random_structures


@pytest.fixture
def store(tmp_path):
    x = random_structures(50, (6, 7, 5))
    write_dataset(tmp_path / "a", x.__getitem__, x.shape[1:], np.zeros(50, int), {"phases": [0, 1]})
    return Store(tmp_path / "a")


@pytest.mark.parametrize("panel_bytes", [20_000, 2**30])
@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("cutoff", [None, 2])
def test_equals_dense_pca(store, panel_bytes, periodic, cutoff, monkeypatch):
    monkeypatch.setattr("mkscale.study.jobs.reference.PANEL_BYTES", panel_bytes)
    options = {"correlations": [(0, 0), (0, 1)], "periodic": periodic, "cutoff": cutoff}
    expected, _ = dense_pca(counted_statistics(store.read(0, 40), **options), 4)
    values = singular_values(store, 40, {"n_components": 4, **options})
    np.testing.assert_allclose(values, expected.singular_values_, 1e-9)


def test_volume_fraction_r2_is_that_of_a_polynomial_fit(store):
    fractions = store.read(0, 50).mean(axis=(1, 2, 3))
    y = np.sin(9 * fractions) + np.random.default_rng(0).normal(0, 0.2, 50)
    errors = np.polyval(np.polyfit(fractions[:30], y[:30], 3), fractions[40:]) - y[40:]
    expected = 1 - np.mean(errors**2) / y[40:].var()
    assert volume_fraction_r2(store, y, 30, 10, 3) == pytest.approx(expected)


def test_shares_no_code_with_the_engines():
    modules = imports_of("study/jobs/reference.py")
    assert "mkscale.io.store" in modules
    assert not [
        name for name in modules if name.startswith(("mkscale.model", "mkscale.study.engines"))
    ]
