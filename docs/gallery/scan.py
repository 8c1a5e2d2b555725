# %% [markdown]
# # Describe and solve a scan
#
# How porous is a material, how large are its pores, and how well does it conduct and bear load?
# This example first saves a made-up scan of a fibre mat, with two phases. For a file of your own,
# skip that, and change the name and the voxel's size where it is read.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tifffile

import mkscale

folder = Path("results-gallery/scan")
folder.mkdir(parents=True, exist_ok=True)
pores = mkscale.synthesize(
    5, shape=(96, 96, 96), family="fibres", volume_fraction=(0.4, 0.4)
)[4]
tifffile.imwrite(folder / "scan.tif", 255 * (1 - pores[:80, :80, :80]))

# %% [markdown]
# The stored values become phases in rising order: 0 is the pores here, and 255 the solid.

# %%
scan = mkscale.read_structures(folder / "scan.tif", spacing="0.5um")
x, spacing = scan.x.compute(), scan.spacing  # one sample, shaped (1, z, y, x)
row = mkscale.describe(x, spacing=spacing).iloc[0]
print(f"porosity {row['fraction0']:.3f}, median pore size {row['size0_d50']:.1f} µm")
print(f"surface between phases 0 and 1: {row['area01']:.3f} µm² in each µm³")

# %% [markdown]
# Give each phase its constants, and the results come in the same units: here, a thermal
# conductivity in W/(m K), and a modulus in GPa. The pores get 0. Young's modulus along each axis
# comes from the inverse of the stiffness.

# %%
tau = [mkscale.tortuosity(x, phase=0, axis=a, spacing=spacing)[0] for a in range(3)]
k = mkscale.conductivity_tensor(x, conductivity=[0, 30], spacing=spacing)[0]
c = mkscale.stiffness_tensor(x, young=[0, 70], poisson=[0.3, 0.3], spacing=spacing)[0]
young = 1 / np.linalg.inv(c).diagonal()[:3]
print(c.round(1))

# %%
figure = plt.figure(figsize=(6.4, 5.2), layout="constrained")
image, *charts = figure.subplots(2, 2).flat
_, height, width = np.multiply(x.shape[1:], spacing)
image.imshow(x[0, 0], cmap="gray", extent=(0, width, height, 0))
image.set(title="A slice, with black pores", xlabel="x (µm)", ylabel="y (µm)")
results = {
    "Tortuosity factor": tau,
    "Conductivity (W/(m K))": k.diagonal(),
    "Young's modulus (GPa)": young,
}
for chart, (title, values) in zip(charts, results.items(), strict=True):
    chart.bar(["along z", "along y", "along x"], values)
    chart.set_title(title)
figure.savefig(folder / "picture.png")
