usage:
  mandatory-flags:
    desc: >-
      Install the Python package beside Snakemake first, from this repository's git URL.
      config/README.md describes the study's settings.
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
