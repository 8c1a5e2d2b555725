import gc
import tracemalloc

import numpy as np

from clusters import local_cluster


def test_the_scheduler_keeps_few_arguments_of_finished_tasks(tmp_path):
    with local_cluster(1, 1, None, tmp_path) as client:
        tracemalloc.start()
        try:
            for number in range(50):
                client.submit(len, np.full(10**5, number, np.int64)).result()
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 20 * 8e5
