# Snakemake's options. What differs from one cluster to the next is in site.yaml.
executor: slurm
slurm-pass-command-as-script: true # keeps a $ in a path as it is
slurm-init-seconds-before-status-checks: 10
# The job's shell outlasts a cancel, or some Slurms lose sight of a Snakemake that hangs under it.
precommand: "trap : TERM"
mkscale-site: site.yaml
jobs: 200 # in the queue at once
local-cores: 2 # for tables and figures, on the login node
latency-wait: 60 # seconds for a file to show on a shared file system

# Up to 25 label jobs, or 5 on a GPU, are sent as one, which has one slot and so runs them in turn.
groups: {label: labels, label_gpu: gpu_labels}
group-components: {labels: 25, gpu_labels: 5}
resources: {slots: 1}
set-resource-scopes: {slots: local}
