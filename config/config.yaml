# The quick study: a few minutes on two cores. README.md in this folder lists every key.
datasets:
  composites:
    synthesize: {samples: 400, shape: [51, 51, 51], seed: 0}
    target: {property: stiffness, young: [2.4, 120], poisson: [0.3, 0.3], axis: 0}

holdout: 0.1
model: {n_components: 3, degree: 4}

sweeps:
  - name: workers
    dataset: composites
    stage: [pca, fit, predict]
    samples: 360
    chunks: 4
    workers: [1, 2]
    repeats: 3

  - name: chunks
    dataset: composites
    stage: fit
    samples: 360
    chunks: [1, 4]
    workers: [1, 2]
    repeats: 3

  - name: engines
    dataset: composites
    stage: [fit, predict]
    engine: [spectral, pymks]
    samples: 60
    chunks: 1
    workers: 1
    repeats: 2
