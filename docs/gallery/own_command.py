# %% [markdown]
# # A scaling study of your own command
#
# How long will your program take on a far larger problem, and what should you ask a cluster for?
# Time it on small ones. The program here stands in for yours: it takes random walks, on several
# processes.

# %%
import json
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

folder = Path("results-gallery/own_command")
folder.mkdir(parents=True, exist_ok=True)
program = """
import multiprocessing, random, sys

def walk(_):
    return sum(random.random() - 0.5 for _ in range(20_000))

if __name__ == "__main__":
    walks, workers = map(int, sys.argv[1:])
    with multiprocessing.Pool(workers) as pool:
        print(max(pool.map(walk, range(walks))))
"""
_ = (folder / "walks.py").write_text(program)

# %% [markdown]
# The study names the command, and the settings to try. mkscale fills in `{samples}`, which is
# any measure of the problem's size, and `{workers}`, the number of processes.

# %%
study = """
engines:
  walks:
    command: python3 walks.py {samples} {workers}
sweeps:
  - {engine: walks, samples: [500, 1000, 2000], workers: [1, 2], repeats: 3}
"""
_ = (folder / "study.yaml").write_text(study)

# %% [markdown]
# Run the study, which takes under a minute, and ask about ten times the size. In a terminal,
# these are `mkscale run …` and `mkscale advise …`.


# %%
def mkscale(arguments):
    command = [sys.executable, "-m", "mkscale", *arguments.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


mkscale("run --configfile study.yaml")
print(mkscale("advise results/runs.csv --samples 20000"))

# %% [markdown]
# `results/report.html` in that folder has the study's own figures. For others, use its tables.

# %%
summary = pd.read_csv(folder / "results/summary.csv").dropna(subset="median_seconds")
forecast = json.loads(mkscale("advise results/runs.csv --samples 20000 --json"))
seconds, low, high = (forecast[f"seconds{end}"] for end in ("", "_low", "_high"))

figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
for workers, cells in summary.sort_values("samples").groupby("workers"):
    sizes, times = cells["samples"].tolist(), cells["median_seconds"].tolist()
    axes.loglog(sizes, times, "o-", label=f"measured, workers = {workers}")
    if workers == forecast["workers"]:
        axes.plot([sizes[-1], 20000], [times[-1], seconds], "k:")
reach = [[seconds - low], [high - seconds]]
axes.errorbar(
    20000, seconds, reach, fmt="ks", capsize=4, label="forecast, with 90 % interval"
)
axes.set(
    title="How long will a larger run take?",
    xlabel="Size of the problem",
    ylabel="Seconds",
)
axes.set_xticks([500, 1000, 2000, 20000], ["500", "1,000", "2,000", "20,000"])
axes.yaxis.set_major_formatter("{x:g}")
axes.legend()
figure.savefig(folder / "picture.png")
