# %% [markdown]
# # PyMKS's stress notebook, redone
#
# PyMKS's example "Effective Stiffness of a Composite Material" predicts the mean stress of 1,200
# composites of 21 × 21 from their two-point statistics. This is the same task, with its materials
# and strain, on six kinds of grain of our own making.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.model_selection import GridSearchCV

import mkscale

random = np.random.default_rng(0)
widths = [
    (6, 0.7),
    (0.7, 6),
    (2.5, 2.5),
    (3, 1),
    (1, 3),
    (0.7, 0.7),
]  # down, and across
kinds = np.arange(1200) % 6
fields = [
    gaussian_filter(random.normal(size=(21, 21)), widths[k], mode="wrap") for k in kinds
]
x = np.array(
    [one > np.quantile(one, random.uniform(0.35, 0.65)) for one in fields], np.uint8
)

# %% [markdown]
# One call replaces `solve_fe` and the mean over each field. The stresses are about a quarter
# higher than PyMKS's, whose 2-D solver takes two thirds of the shear modulus.

# %%
stress = 0.001 * mkscale.effective_stiffness(x, young=[270, 200], poisson=[0.28, 0.3])
print(stress[:6].round(4))

# %% [markdown]
# One estimator replaces the pipeline: statistics, their PCA, and a polynomial. It works with
# scikit-learn's search for the number of components and the degree.

# %%
pipeline = mkscale.PropertyModel(cutoff=10, correlations=[(0, 0), (1, 1)])
search = GridSearchCV(pipeline, {"n_components": [2, 5, 10], "degree": [1, 2]}, cv=3)
search.fit(x[:960], stress[:960])
print(
    search.best_params_, f"R² on new samples: {search.score(x[960:], stress[960:]):.5f}"
)

# %%
scores = search.best_estimator_.pca_.transform(x[960:])
figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.2), layout="constrained")
left.scatter(scores[:, 1], scores[:, 2], c=kinds[960:], s=10, cmap="tab10", vmax=10)
left.set(title="Six kinds of grain", xlabel="Component 2", ylabel="Component 3")
right.axline((stress.mean(), stress.mean()), slope=1, color="0.7", zorder=0)
right.scatter(stress[960:], search.predict(x[960:]), s=10)
right.set(title="Mean stress of new samples", xlabel="Solved", ylabel="Predicted")

folder = Path("results-gallery/pymks_stress")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "picture.png")
