# %% [markdown]
# # Local stress fields
#
# Where will a composite crack first? Stretch glass particles in epoxy by 1 %, and look at the
# stress in each pixel.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import mkscale

x = mkscale.synthesize(
    6, shape=(192, 192), family="particles", volume_fraction=(0.35, 0.35)
)[5:]
materials = {"young": [3, 70], "poisson": [0.35, 0.2]}  # GPa; phase 0 is the epoxy

# %% [markdown]
# In an image, strains and stresses come in the order 11, 22, 12, where 1 runs down and 2 to the
# right. So this load is a stretch from left to right.

# %%
strain, stress = mkscale.elastic_fields(x, **materials, strain=[0, 0.01, 0])
s11, s22, s12 = np.moveaxis(1000 * stress[0], -1, 0)  # MPa
principal = (s11 + s22) / 2 + np.hypot((s11 - s22) / 2, s12)
print(f"1 % of the epoxy bears over {np.percentile(principal[x[0] == 0], 99):.0f} MPa")

# %% [markdown]
# As a check, the mean stress must be the stiffness times the mean strain.

# %%
c22 = mkscale.effective_stiffness(x, **materials, axis=1)[0]
print(f"mean stress {s22.mean():.1f} MPa; C22 × strain {1000 * c22 * 0.01:.1f} MPa")

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.2), layout="constrained")
left.imshow(x[0], cmap="gray")
left.set(title="Glass (white) in epoxy, pulled ↔", xticks=[], yticks=[])
shown = right.imshow(
    principal, cmap="inferno", vmin=0, vmax=np.percentile(principal, 99.5)
)
figure.colorbar(shown, extend="max")
right.set(title="Largest principal stress (MPa)", xticks=[], yticks=[])

folder = Path("results-gallery/stress_fields")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "picture.png")
