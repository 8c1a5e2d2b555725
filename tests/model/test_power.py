import numpy as np
import pytest

from mkscale.model.power import _by_folded_products, power_spectrum


@pytest.mark.parametrize("method", [power_spectrum, _by_folded_products])
@pytest.mark.parametrize("grid", [(51, 51, 51), (13, 26, 17), (34, 19, 26), (1, 2, 3), (8, 1, 1)])
def test_equals_a_float64_fft(method, grid):
    masks = np.random.default_rng(0).random((3, *grid)) < 0.7
    expected = abs(np.fft.rfftn(masks, axes=(1, 2, 3))) ** 2
    result = np.full(expected.shape, np.nan, np.float32)
    method(masks, result)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4 * masks[0].size)
