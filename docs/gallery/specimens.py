# %% [markdown]
# # A model from a few specimens
#
# You have 30 micrographs, and a modulus for each, measured at some temperature. Can a model
# predict the next one? The measurements here are simulated: a solved stiffness that falls with
# the temperature, and 3 % of noise.

# %%
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

import mkscale

folder = Path("results-gallery/specimens")
(folder / "scans").mkdir(parents=True, exist_ok=True)
images = mkscale.synthesize(31, shape=(64, 64), family="particles")
random = np.random.default_rng(0)
temperature = random.integers(20, 200, 31)
modulus = mkscale.effective_stiffness(images, young=[3, 70], poisson=[0.3, 0.3])
modulus *= (1 - temperature / 400) * random.normal(1, 0.03, 31)

names = [f"s{number}.tif" for number in range(30)]
for name, image in zip(names, images, strict=False):
    tifffile.imwrite(folder / "scans" / name, 255 * image)
table = {"file": names, "temperature": temperature[:30], "modulus": modulus[:30]}
pd.DataFrame(table).to_csv(folder / "lab.csv", index=False)

# %% [markdown]
# Your own work starts here, with a folder of images and a table. `PropertyModel()` chooses a
# model, and scores it only on specimens that it was not fitted on.

# %%
scans = mkscale.read_structures(folder / "scans")
lab = pd.read_csv(folder / "lab.csv").set_index("file").loc[scans.names]
model = mkscale.PropertyModel()
model.fit(scans.x, lab["modulus"], inputs=lab[["temperature"]], phases=scans.phases)
model.save(folder / "modulus.model")
print(model.importances().round(2))

# %% [markdown]
# The 31st specimen is new to it. The interval should hold nine such specimens in ten.

# %%
new, at = images[30:], {"temperature": temperature[30]}
low, high = model.predict_interval(new, inputs=at)
print(
    f"predicted {model.predict(new, inputs=at)[0]:.1f} GPa, from {low[0]:.1f} to {high[0]:.1f}"
)
print(f"measured  {modulus[30]:.1f} GPa")

# %%
mkscale.plot_parity(model).savefig(folder / "picture.png")
