# The whole of Wheeler and Yucel's "PyMKS Scaling" (2021), with synthetic structures in place of
# theirs. It is meant for two nodes with 48 cores each; cells that need more than a run has are
# skipped. The largest cells of PyMKS ask for 170 GB.
datasets:
  composites:
    synthesize: {samples: 8900, shape: [51, 51, 51], seed: 0}
    target: {property: stiffness, young: [2.4, 120], poisson: [0.3, 0.3], axis: 0}
  # About as many voxels on other grids, for the effect of the input's shape.
  smooth-cube:
    synthesize: {samples: 560, shape: [48, 50, 54]}
    target: {property: conductivity, conductivity: [1, 2]}
  rod:
    synthesize: {samples: 560, shape: [17, 17, 459]}
    target: {property: conductivity, conductivity: [1, 2]}
  image:
    synthesize: {samples: 560, shape: [364, 364]}
    target: {property: conductivity, conductivity: [1, 2]}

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

  - name: least-squares # Its other stages do the same work as those of pymks.
    dataset: composites
    stage: fit
    engine: pymks-lstsq
    samples: [2000, 8000]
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

  # The questions that they left open.
  - name: input-shape # samples × features, of which the cutoffs leave 11³, 25³ and all 51³
    dataset: composites
    stage: pca
    engine: [spectral, pymks-lstsq]
    params: {cutoff: [5, 12, null]}
    samples: [1000, 8000]
    chunks: 48
    workers: [1, 8, 48]
    repeats: 5

  - name: beyond-48-workers
    dataset: composites
    stage: pca
    engine: [spectral, pymks-lstsq]
    samples: 8000
    chunks: 96
    workers: [1, 48, 64, 96]
    nodes: [1, 2]
    exclude: [{workers: [64, 96], nodes: 1}, {workers: [1, 48], nodes: 2}]
    repeats: 5

  - name: chunks-per-worker
    dataset: composites
    stage: fit
    engine: [spectral, pymks-lstsq]
    samples: 4000
    chunks_per_worker: [1, 2, 4, 8, 24, 96]
    workers: [2, 24]
    repeats: 5

  - name: stored-layout
    dataset: composites
    stage: fit
    engine: [spectral, pymks-lstsq]
    samples: 2000
    chunks: 48
    workers: [1, 2, 24]
    layout: [rechunked, stored]
    repeats: 5

  - name: shapes
    dataset: [composites, smooth-cube, rod, image]
    stage: fit
    samples: 500
    chunks: 4
    workers: 1
    repeats: 5

  - name: accuracy
    dataset: composites
    stage: fit
    engine: [spectral, pymks, pymks-lstsq]
    samples: 250
    chunks: [1, 4]
    workers: 1
    repeats: 2

  - name: nodes
    dataset: composites
    stage: fit
    samples: 8000
    chunks: 96
    workers: [48, 96]
    nodes: [1, 2]
    exclude: [{workers: 96, nodes: 1}]
    repeats: 5

  - name: labels
    dataset: composites
    stage: label
    samples: [1000, 8000]
    chunks: 48
    workers: [1, 2, 8, 48]
    repeats: 5

  # Small cells, to check a forecast of the large ones.
  - name: forecast
    dataset: composites
    stage: fit
    samples: [250, 500, 1000]
    chunks: [4, 48]
    workers: [1, 2]
    repeats: 5
