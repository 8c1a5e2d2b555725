"""Studies whose records are made up, for testing tables and figures."""

from mkscale.files import write_json

RECORDED = ("repeats", "repeat_until", "held_out", "model", "made_with")


def made_up_record(job, times, *, cpu="Test CPU", status="ok", more=None, **repeat):
    accuracy = {"r2": 0.9, "mae": 1.0, "r2_volume_fraction": 0.5, "singular_value_error": 1e-7}
    repeat = {"peak_memory_bytes": 10**9, "converged": True, **accuracy, **repeat}
    asked = job.recipe.settings
    settings = asked["axes"] | {key: asked[key] for key in RECORDED if key in asked}
    content = {"fingerprint": "made up", "settings": settings, "cpu_model": cpu, "hosts": 1}
    content |= {"status": status, "reason": None, "timeout": job.recipe.options["timeout"]}
    repeats = [repeat | {"seconds": seconds} for seconds in times]
    content |= {"gpu_model": None, "mps": None, "system": "Test system", "tls": True, "wrapper": []}
    content |= {"versions": {}, "started": "2026-01-01T00:00:00", "code_hash": "made up"}
    content["nodes"] = [{"cores": 999, "physical_cores": 999}]
    write_json(job.output, "record", content | {"repeats": repeats} | (more or {}))
    job.stamp()


def build_tables(study, **options):
    study.tables(**options).run()
