# The quick study: a few minutes on two cores. README.md in this folder lists every key.
datasets:
  composites:
    synthesize: {samples: 2105, shape: [51, 51, 51], seed: 0}
    target: {property: stiffness, young: [2.4, 120], poisson: [0.3, 0.3], axis: 0}

holdout: 0.05 # which leaves 2,000 samples for training
model: {n_components: 3, degree: 4}

sweeps:
  - name: workers
    dataset: composites
    stage: [fit, predict]
    samples: 2000
    chunks: 8
    workers: [1, 2]
    repeats: 12

  - name: chunks
    dataset: composites
    stage: fit
    samples: 2000
    chunks: [2, 8]
    workers: 2
    repeats: 12

  - name: samples # A forecast needs a second size.
    dataset: composites
    stage: fit
    samples: 500
    chunks: 2
    workers: 1
    repeats: 12

  - name: engines
    dataset: composites
    stage: fit
    engine: [spectral, pymks-lstsq]
    samples: 50
    chunks: 1
    repeats: 2

  - name: intervals # Two repeats of PyMKS take long enough, but spectral can afford more.
    dataset: composites
    stage: fit
    samples: 50
    chunks: 1
    repeats: 12
