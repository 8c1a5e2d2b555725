# Two pipelines of one's own beside mkscale's. docs/pipelines.md explains it.
#   mkscale run --configfile examples/study.yaml
results_dir: results-examples

datasets:
  fibres:
    synthesize: {samples: 500, shape: [51, 51], family: fibres}
    target: {property: conductivity, conductivity: [1, 50]}

engines:
  forest:
    factory: examples/forest.py:build
    params: {trees: 100, steps: 3}
  dask-ml:
    factory: examples/dask_ml_pipeline.py:LinearInScores

sweeps:
  - name: engines
    dataset: fibres
    engine: [spectral, forest, dask-ml]
    samples: 400
    chunks: 2
    workers: [1, 2]
    repeats: 6

  - name: forests
    dataset: fibres
    engine: forest
    params: {trees: [10, 100], steps: [1, 3]}
    samples: 400
    chunks: 2
    repeats: 6
