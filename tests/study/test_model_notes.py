"""Planning a study of other features, or of another regressor."""

import pytest

from in_process import Study
from mkscale import PropertyModel, synthesize
from mkscale.errors import InputError
from mkscale.model.spec import FEATURES, REGRESSORS, ModelSpec
from mkscale.study import resources
from mkscale.study.schema import ConfigError
from studies import site_of, small_study
from tables import build_tables, made_up_record

pytestmark = pytest.mark.usefixtures("folder")

RESPONSE, GP = {"features": "response"}, {"regressor": "gp"}


def test_a_cells_settings_spell_out_every_key_of_the_model():
    (job,) = Study(small_study(model={})).cells.values()
    assert job.recipe.settings["model"] == vars(ModelSpec(3, 4)) | {"correlations": [[0, 0]]}


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("regressor", REGRESSORS)
def test_planning_notes_the_keys_that_the_library_has_no_use_for(features, regressor, recwarn):
    kind = {"features": features, "regressor": regressor}
    assert not Study(small_study(model=kind | {"correlations": [[0, 0]]})).warnings()
    x = synthesize(12, shape=(5, 5))
    changes = {"n_components": 2, "degree": 1, "correlations": [[0, 1]], "periodic": False}
    for key, value in (changes | {"cutoff": 2, "steps": 2}).items():
        recwarn.clear()
        PropertyModel(**kind, **{key: value}).fit(x, x.mean(axis=(1, 2)))
        count = sum("no use for" in str(warning.message) for warning in recwarn)
        notes = Study(small_study(model=kind | {key: value})).warnings()
        assert [f"no use for model.{key}" in note for note in notes] == [True] * count


def test_only_a_polynomial_can_have_too_many_terms():
    many = {"n_components": 25, "degree": 4}
    with pytest.raises(InputError, match="terms"):
        PropertyModel(**many).fit(synthesize(60, shape=(9, 9)), range(60))
    for features in FEATURES:
        with pytest.raises(ConfigError, match="over 20,000 terms, but some cells have only 60"):
            Study(small_study(model=many | {"features": features}))
    assert not Study(small_study(model=many | GP)).warnings()


def test_the_limits_of_pca_spare_response_features():
    model = RESPONSE | GP | {"n_components": 500, "cutoff": 50, "correlations": [[7, 7]]}
    assert Study(small_study({"samples": 2}, model=model)).cells
    with pytest.raises(ConfigError, match="at least 2"):
        Study(small_study({"samples": 1}, model=model))


@pytest.mark.parametrize(
    ("model", "stages"), [(RESPONSE, ["fit"]), (GP, ["pca", "fit"]), (RESPONSE | GP, ["fit"])]
)
def test_a_cell_that_lacks_the_model_is_skipped(model, stages):
    sweep = {"engine": ["spectral", "pymks"], "stage": ["pca", "fit"]}
    study = Study(small_study(sweep, model=model))
    cells = [(job.cell.engine, job.cell.stage) for job in study.cells.values()]
    assert cells == [("spectral", stage) for stage in stages]
    (warning,) = study.warnings()
    assert "2 × engine pymks has only two_point features" in warning
    assert ("stage pca has nothing to time" in warning) == ("pca" not in stages)


def test_only_spectral_fits_the_logarithm():
    study = Study(small_study({"engine": ["spectral", "pymks"], "params": {"logarithm": True}}))
    assert [job.cell.engine for job in study.cells.values()] == ["spectral"]
    assert list(study.plan.skipped.values()) == ["engine pymks has no model.logarithm"]


def test_another_site_does_not_go_on_blaming_an_earlier_model():
    sweep = {"stage": ["pca", "fit"]}
    earlier = Study(small_study(sweep, model=RESPONSE), site=site_of("slurm"))
    made_up_record(*earlier.cells.values(), [1])
    build_tables(earlier)
    assert not any(entry["skipped"] for entry in Study(small_study(sweep)).cell_list().entries)


def test_figures_of_pca_are_planned_only_with_one():
    of_pca = {"scores_small", "task-graphs"}
    with_pca, without = (Study(small_study(model=model)) for model in (GP, RESPONSE))
    assert set(with_pca.cell_list().figures) - set(without.cell_list().figures) == of_pca
    with pytest.raises(InputError, match="task-graphs is not part of this study"):
        without.cell_list().figure("task-graphs")


def test_requests_follow_the_model():
    def demand(model):
        dataset = {"synthesize": {"samples": 20_000}, "target": {"property": "stiffness"}}
        study = Study(small_study({"samples": 16_000, "chunks": 100}, dataset=dataset, model=model))
        (request,) = study.plan.requests.values()
        return resources.cell(request, study.datasets["small"])

    plain, response, gp = (demand(model) for model in ({}, RESPONSE, RESPONSE | GP))
    assert response.memory_mb < gp.memory_mb < plain.memory_mb / 2
    assert plain.minutes < response.minutes < gp.minutes


@pytest.mark.parametrize("other", [{"volume_fraction": [0.01, 0.03]}, {"family": "fibres"}])
def test_only_structures_known_to_suit_float16_ask_for_less_memory(other):
    def megabytes(synthesis):
        dataset = {"synthesize": {"samples": 20_000, **synthesis}}
        sweep = {"samples": 16_000, "chunks": 100, "stage": "pca"}
        study = Study(small_study(sweep, dataset=dataset, model={"n_components": 5}))
        (request,) = study.plan.requests.values()
        return resources.cell(request, study.datasets["small"]).memory_mb

    assert megabytes({}) < 0.7 * megabytes(other)
