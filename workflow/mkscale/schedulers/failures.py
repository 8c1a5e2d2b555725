"""Why a scheduler ended a job, in words that complete "The job ..."."""

import re

_FIX = "Raise {} with --set-resources, or {} under overrides in site.yaml"
PAST_WALLTIME = f"ran past its walltime. {_FIX.format('runtime', 'walltime')}"
PAST_MEMORY = f"used more memory than it asked for. {_FIX.format('mem_mb', 'memory')}"

_LAST_WORDS = {
    r"job killed: walltime|DUE TO TIME LIMIT|'TIMEOUT'": PAST_WALLTIME,
    r"job killed: v?mem|exceeded (job )?memory limit|oom[-_]kill|mem(sw)? limit exceeded"
    r"|'OUT_OF_MEMORY'": PAST_MEMORY,
}


def limit_passed(output: str) -> str | None:
    """With no history to ask, a scheduler's last words in the job's output still give the cause."""
    return next((why for words, why in _LAST_WORDS.items() if re.search(words, output, re.I)), None)
