# %% [markdown]
# # Describe and solve a scan
#
# How porous is a material, how large are its pores, and how well does it conduct and bear load?
# This example first saves a made-up scan of a fibre mat. Read your own file in its place.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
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
scan = mkscale.read_structures(folder / "scan.tif", shape=(80, 80, 80), spacing="0.5um")
x = scan.x.compute()  # one sample, shaped (1, z, y, x)
row = mkscale.describe(x, spacing=scan.spacing).iloc[0]
print(f"porosity {row['fraction0']:.3f}, median pore size {row['size0_d50']:.1f} µm")
print(f"surface {row['area01']:.3f} µm² in each µm³")

# %% [markdown]
# Give each phase its constants, and the results come in the same units. Pores get 0.

# %%
tau = [mkscale.tortuosity(x, phase=0, axis=axis)[0] for axis in range(3)]
k = mkscale.conductivity_tensor(x, conductivity=[0, 30])[0]  # W/(m K)
c = mkscale.stiffness_tensor(x, young=[0, 70], poisson=[0.3, 0.3])[0]  # GPa
print(c.round(1))

# %%
figure = plt.figure(figsize=(6.4, 5.2), layout="constrained")
image, *charts = figure.subplots(2, 2).flat
image.imshow(x[0, 40], cmap="gray", extent=(0, 40, 40, 0))
image.set(title="A slice, with black pores", xlabel="x (µm)", ylabel="y (µm)")
titles = "Tortuosity factor", "Conductivity (W/(m K))", "Stiffness (GPa)"
for chart, title, values in zip(
    charts, titles, [tau, k.diagonal(), c.diagonal()[:3]], strict=True
):
    chart.bar(["along z", "along y", "along x"], values)
    chart.set_title(title)
figure.savefig(folder / "picture.png")
