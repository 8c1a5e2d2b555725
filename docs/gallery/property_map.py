# %% [markdown]
# # A property map
#
# Where does a sample conduct well? Solve for a few of its tiles, fit a model to those, and let
# the model predict everywhere. The made-up micrograph has a band that is rich in a good conductor.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

import mkscale

random = np.random.default_rng(0)
noise = gaussian_filter(random.normal(size=(400, 480)), 3)
down, across = np.indices(noise.shape)
band = np.exp(-(((down - 200 - 80 * np.sin(across / 90)) / 90) ** 2))
micrograph = (noise / noise.std() + 1.6 * band > 0.9).astype(np.uint8)

# %% [markdown]
# Cut a tile of 48 × 48 at every 8th pixel, and solve 150 of them from left to right, which is
# axis 1.

# %%
windows = np.lib.stride_tricks.sliding_window_view(micrograph, (48, 48))[::8, ::8]
tiles = windows.reshape(-1, 48, 48)
solved = tiles[random.choice(len(tiles), 150, replace=False)]
k = mkscale.effective_conductivity(solved, conductivity=[1, 20], axis=1)

model = mkscale.PropertyModel().fit(solved, k)
k_map = model.predict(tiles).reshape(windows.shape[:2])
print(f"{len(solved)} tiles solved, {len(tiles)} predicted")

# %% [markdown]
# These tiles overlap, which flatters the model's own score. `mkscale fit` holds out a whole region
# instead, and `mkscale predict -o map.tif` saves a map of an image or a volume for Fiji.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.2), layout="constrained")
left.imshow(
    micrograph[20:-20, 20:-20], cmap="gray"
)  # as far as the tiles' centres reach
left.set(title="The micrograph", xticks=[], yticks=[])
figure.colorbar(right.imshow(k_map), shrink=0.7)
right.set(title="Its predicted conductivity", xticks=[], yticks=[])

folder = Path("results-gallery/property_map")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "picture.png")
