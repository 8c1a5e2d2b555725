"""The batch schedulers: sending jobs to PBS and Grid Engine, and what site.yaml means to Slurm."""
