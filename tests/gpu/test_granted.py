"""Which GPUs a run has, and who gets which."""

import os
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest

from mkscale import TwoPointPCA
from mkscale.compute.machine import Gpus, granted
from mkscale.errors import MkscaleError


def found_with(environment):
    with patch.dict(os.environ, environment):
        return granted.__wrapped__()


@pytest.mark.parametrize(
    ("listed", "ids"),
    [(None, ["0", "1"]), ("3,1", ["3", "1"]), ("GPU-8f,MIG-2a", ["GPU-8f", "MIG-2a"])],
)
def test_the_granted_gpus_keep_the_schedulers_names(stand_in_gpus, listed, ids):
    found = found_with(stand_in_gpus | ({"CUDA_VISIBLE_DEVICES": listed} if listed else {}))
    assert [own["CUDA_VISIBLE_DEVICES"] for own in found.shared_out(2, 2)] == ids
    assert [device["uuid"] for device in found.devices] == [f"GPU at bus of {id_}" for id_ in ids]


def test_an_empty_grant_is_no_gpu(stand_in_gpus):
    obstacle = found_with(stand_in_gpus | {"CUDA_VISIBLE_DEVICES": ""}).obstacle(1, 1)
    assert obstacle.startswith("needs 1 GPU, but CuPy finds no GPU (cudaErrorNoDevice")


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("workers", [3, 4, 8])
def test_workers_and_memory_are_shared_evenly(count, workers):
    shares = Gpus([{"id": name} for name in "abcd"]).shared_out(count, workers)
    sharing, memory = Counter(own["CUDA_VISIBLE_DEVICES"] for own in shares), Counter()
    for own in shares:
        memory[own["CUDA_VISIBLE_DEVICES"]] += float(own["CUPY_GPU_MEMORY_LIMIT"].rstrip("%"))
    assert set(sharing.values()) <= {workers // count, -(-workers // count)}
    assert memory == pytest.approx(dict.fromkeys("abcd"[:count], 80), abs=0.1)


def test_an_exclusive_gpu_is_shared_only_under_mps(stand_in_gpus, tmp_path):
    exclusive = stand_in_gpus | {
        "STAND_IN_COMPUTE_MODE": "3",
        "CUDA_MPS_PIPE_DIRECTORY": str(tmp_path),
    }
    found = found_with(exclusive)
    assert (found.mps, found.obstacle(2, 2)) == (False, None)
    assert "2 workers on a GPU whose compute mode is exclusive_process" in found.obstacle(2, 3)
    assert found.obstacle(3, 3) == "needs 3 GPUs, but this run has 2"
    (tmp_path / "control").touch()
    assert found_with(exclusive).obstacle(2, 3) is None


def test_without_a_gpu_nothing_falls_back():
    if granted().devices:
        pytest.skip("this machine has a GPU")
    with pytest.raises(MkscaleError, match="does not fall back"):
        TwoPointPCA(1, device="gpu").fit(np.eye(3, dtype=int)[:, None].repeat(2, 1))
