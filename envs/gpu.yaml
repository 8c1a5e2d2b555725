# cpu.yaml, with CuPy. It gets the newest CUDA that the creating machine's driver allows, so on a
# login node without one, set CONDA_OVERRIDE_CUDA to the version of the GPU nodes.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - charset-normalizer
  - cryptography
  - dask-core=2026.8
  - distributed=2026.8
  - filelock>=4.2
  - h5py
  - humanfriendly
  - imagecodecs
  - jinja2
  - llvmlite
  - matplotlib-base=3.11
  - nibabel
  - numpy=2.4
  - openpyxl
  - pandas=3.0
  - pillow
  - platformdirs
  - plotly
  - psutil
  - scikit-image
  - scikit-learn=1.9
  - scipy=1.17
  - simpleitk
  - threadpoolctl
  - tifffile
  - tqdm
  - zarr=3.1
  - array-api-compat
  - cupy>=13.4,<15
  - nvidia-ml-py
  - pip
  - pip:
      - pynrrd  # conda-forge's build would hold NumPy at 1.
