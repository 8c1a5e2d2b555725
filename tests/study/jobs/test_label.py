"""The properties and components that a study's `target` can name."""

import numpy as np
import pytest

from in_process import Study
from mkscale import conductivity_tensor, stiffness_tensor, synthesize
from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.physics.tensor import TensorSolver
from mkscale.shuffling import shuffled_order
from studies import small_study

pytestmark = pytest.mark.usefixtures("folder")

X = synthesize(10, shape=(5, 7))
WIDTHS = np.arange(10) % 6 + 1
CHANNELS = np.indices((10, 5, 7))[2] >= WIDTHS[:, None, None]


def study(target, x=X, **reading):
    np.save("a.npy", x)
    dataset = {"source": "a.npy", "shape": list(x.shape[1:]), "target": target, **reading}
    return Study(small_study({"samples": 8}, dataset=dataset) | {"model": {"degree": 1}})


def labels(target, x=X):
    """In the source's order."""
    (job := study(target, x).targets("small")).run()
    return np.array(read_json(job.output, "targets")["values"])[np.argsort(shuffled_order(10))]


@pytest.mark.parametrize(("component", "loads"), [("C66", 1), ("C12", 2), ("E2", 3)])
def test_a_component_of_stiffness_takes_only_its_load_cases(component, loads, monkeypatch):
    tensors = stiffness_tensor(X, young=[2.4, 120], poisson=[0.3, 0.3])
    expected = {"C66": tensors[:, 2, 2], "C12": tensors[:, 0, 1]}
    expected["E2"] = 1 / np.linalg.inv(tensors)[:, 1, 1]
    counts, call = set(), TensorSolver.__call__
    monkeypatch.setattr(
        TensorSolver, "__call__", lambda self, x: counts.add(len(self.loads)) or call(self, x)
    )
    found = labels({"property": "stiffness", "component": component})
    np.testing.assert_allclose(found, expected[component], 1e-4)
    assert counts == {loads}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"property": "tortuosity", "phase": 0}, 1),
        ({"property": "tortuosity", "phase": 1, "component": "diffusivity1"}, 1 - WIDTHS / 7),
        ({"property": "stiffness", "young": [7, 0], "component": "E1"}, WIDTHS / (1 - 0.3**2)),
        ({"property": "conductivity", "conductivity": [14, 0], "component": "k_mean"}, WIDTHS),
    ],
)
def test_straight_channels(target, expected):
    np.testing.assert_allclose(labels(target, CHANNELS), expected, 1e-3)


@pytest.mark.parametrize("boundary", [None, "periodic"])
def test_a_scans_targets_are_between_faces_unless_the_target_says_otherwise(boundary):
    x = synthesize(10, shape=(30, 30))[:, :10, :10]
    target = {"property": "conductivity"} | ({"boundary": boundary} if boundary else {})
    expected = conductivity_tensor(x, conductivity=[1, 50], boundary=boundary or "faces")
    np.testing.assert_allclose(labels(target, x), expected[:, 0, 0], 1e-4)


def test_an_entry_that_faces_make_0_is_refused():
    with pytest.raises(InputError, match=r"k12 is 0 .*target\.boundary"):
        labels({"property": "conductivity", "component": "k12", "boundary": "faces"})


def test_an_entry_off_the_diagonal():
    expected = conductivity_tensor(X, conductivity=[1, 50])[:, 0, 1]
    np.testing.assert_allclose(labels({"property": "conductivity", "component": "k12"}), expected)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"phase": 0, "axis": 1}, r"No path crosses sample \d, so its tau2.*diffusivity2"),
        ({"phase": 85}, "target.phase is 85.*For the stored value 85, give 1"),
    ],
)
def test_a_job_says_why_it_has_no_tortuosity(target, message):
    with pytest.raises(InputError, match=message):
        labels({"property": "tortuosity", **target}, 85 * CHANNELS)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"property": "stiffness", "component": "C44"}, "in 2-D has only C11, C12, C16, C22"),
        ({"property": "conductivity", "component": "E1"}, "target.component is 'E1'"),
        ({"property": "stiffness", "component": "E1", "axis": 0}, "exclude each other"),
        ({"property": "stiffness", "young": [0, 0]}, "young must have a value above 0"),
        ({"property": "stiffness", "phase": 0}, "applies only to the property tortuosity"),
        ({"property": "tortuosity"}, "target.phase is missing"),
        ({"property": "tortuosity", "phase": 85}, "For the stored value 85, give 1"),
        ({"key": "y", "component": "C11"}, "applies only with property"),
    ],
)
def test_planning_refuses(target, message):
    with pytest.raises(InputError, match=message):
        study(target, phases=[0, 85])


def test_a_label_job_gets_only_its_propertys_constants():
    settings = study({"property": "conductivity", "axis": 1}).labels("small")[0].recipe.settings
    given = {key: value for key, value in settings.pop("material").items() if value is not None}
    assert given == {"conductivity": [1, 50], "axis": 1, "boundary": "auto"}
    assert settings == {"property": "conductivity", "rows": [0, 10]}
