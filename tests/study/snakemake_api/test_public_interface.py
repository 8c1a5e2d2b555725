"""Any Snakemake 9 above the lower bound must do, so hardly anything private of it may be used."""

import re

from mkscale.study.provenance import PACKAGE
from studies import ROOT

OWNERS = r"\b_?(?:workflow|dag|shell|job|rule|notes|logger|slurm_plugin)(?:\.\w+)*"


def found(pattern):
    sources = [*PACKAGE.glob("study/snakemake_api/*.py"), *ROOT.glob("workflow/rules/*.smk")]
    sources += ROOT.glob("workflow/snakemake_*/*.py")
    return {name for path in sources for name in re.findall(pattern, path.read_text())}


def test_only_two_private_names_are_read():
    assert found(rf"{OWNERS}\.(_[a-z]\w*)") == {"_get_process_prefix", "_localrules"}


def test_only_two_settings_and_two_functions_of_the_slurm_plugin_are_replaced():
    replaced = {"keep_going", "status_command", "query_job_status", "report_job_error"}
    assert found(rf"{OWNERS}\.(\w+) = ") == replaced
