from unittest import mock

import dask.array as da
import numpy as np

from mkscale import TwoPointPCA, synthesize
from traffic import rounds


def test_the_array_bytes_through_the_client_do_not_grow_with_the_chunks(client):
    x, found = synthesize(96, shape=(12, 12)), []
    for chunks in (4, 96):
        with rounds(client) as rows:
            TwoPointPCA().fit(da.from_array(x, chunks=(len(x) // chunks, -1, -1)))
        found.append([(row["sent"], row["returned"]) for row in rows])
    assert found[0] == found[1]
    # Only row numbers go out. A few numbers for each sample and for each column come back.
    assert [sent for sent, _ in found[0]] == [96 * 8] * 2
    assert sum(returned for _, returned in found[0]) < 8 * (20 * 96 + 5 * 12 * 7)


def test_three_components_take_three_rounds_and_the_same_answer_for_any_chunks(client):
    x = synthesize(200, shape=(25, 25, 25))
    alone = TwoPointPCA().fit(x)
    for rows in (7, 100):
        with mock.patch.object(client, "compute", wraps=client.compute) as compute:
            pca = TwoPointPCA().fit(da.from_array(x, chunks=(rows, -1, -1, -1)))
        assert (compute.call_count, pca.n_iter_, pca.converged_) == (3, 2, True)
        np.testing.assert_allclose(pca.singular_values_, alone.singular_values_, 1e-6)
        assert np.linalg.norm(pca.components_ - alone.components_, axis=1).max() < 1e-5
