# The whole of Wheeler and Yucel's "PyMKS Scaling" (2021), with synthetic structures in place of
# theirs. It is meant for a node with 48 cores; cells that need more cores than a run has are
# skipped. At about 12 MB for each sample in work, the pymks engine may need 100 GB.
datasets:
  composites:
    synthesize: {samples: 8900, shape: [51, 51, 51], seed: 0}
    target: {property: stiffness, young: [2.4, 120], poisson: [0.3, 0.3], axis: 0}

results_dir: results-full
holdout: 0.1
model: {n_components: 3, degree: 4}

sweeps:
  # They report the best of 5 for pca, and the median of 5 elsewhere. The tables have both.
  - name: speedup
    dataset: composites
    stage: [pca, fit, predict]
    engine: [spectral, pymks]
    samples: [1000, 2000, 4000, 6000, 8000]
    chunks: 48
    workers: [1, 2, 4, 8, 16, 24, 48]
    repeats: 5

  - name: memory
    dataset: composites
    stage: fit
    engine: [spectral, pymks]
    samples: 2000
    chunks: [1, 2, 4, 8, 10, 20, 40]
    workers: 1
    repeats: 5

  - name: chunks-per-worker
    dataset: composites
    stage: [pca, fit, predict]
    engine: [spectral, pymks]
    samples: [2000, 8000]
    chunks: [12, 24, 48, 96, 192]
    workers: [2, 24, 48]
    repeats: 5

  - name: stored-layout
    dataset: composites
    stage: fit
    engine: [spectral, pymks]
    samples: 2000
    chunks: 48
    workers: [1, 2, 24]
    layout: [rechunked, stored]
    repeats: 5
