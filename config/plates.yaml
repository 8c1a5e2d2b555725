# A study of real labelled data: 500 two-phase 51×51 plates with their finite-element stress, by
# Daniel Wheeler (NIST). Save 2D/data-gen/data-500.npz from github.com/wd15/active-learning as
# data/plates-500.npz first.
datasets:
  plates:
    source: data/plates-500.npz
    key: x_data
    shape: [51, 51]
    target: {key: y_data}

results_dir: results-plates

sweeps:
  - name: plates
    dataset: plates
    stage: [fit, predict]
    engine: [spectral, pymks]
    samples: 400
    chunks: [2, 8]
    workers: [1, 2]
    exclude: [{engine: pymks, workers: 2}, {engine: pymks, chunks: 8}]
    repeats: 3
