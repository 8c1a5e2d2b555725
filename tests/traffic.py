"""What a fit sends through the client and between workers."""

import io
from contextlib import contextmanager
from unittest import mock

import cloudpickle
import numpy as np

from mkscale.compute.placement import ClusterPlacement


def array_bytes(value):
    sizes = {}

    class Counter(cloudpickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, np.ndarray):
                sizes[id(part)] = part.nbytes
                return id(part)
            return None

    Counter(io.BytesIO()).dump(value)
    return sum(sizes.values())


def sent_to_others(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


@contextmanager
def rounds(client):
    """A row for each time that the client waits for an answer. The first is no PCA pass."""
    rows, submit, gather = [], ClusterPlacement.submit, ClusterPlacement.gather

    def submitting(self, *outcomes):
        sent = array_bytes(self._tasks)
        rows.append({"sent": sent, "between": -sum(client.run(sent_to_others).values())})
        return submit(self, *outcomes)

    def gathering(self, handle):
        result = gather(self, handle)
        rows[-1]["returned"] = array_bytes(result)
        rows[-1]["between"] += sum(client.run(sent_to_others).values())
        return result

    with mock.patch.multiple(ClusterPlacement, submit=submitting, gather=gathering):
        yield rows
