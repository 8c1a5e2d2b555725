# Your Slurm cluster. ../README.md explains each key; one without a value is left to Slurm.
scheduler: slurm
name: slurm # starts the name of each cell, so give each cluster its own
account:
queue: # the partition
gpu_queue:

# Lines that each job runs first, such as `module load python/3.11`.
setup: []
python: # the Python that jobs run; by default, the one that submits them

exclusive: false # true gives each cell whole nodes, and so steadier times
request_memory: true # false where the site refuses requests for memory
request_gpus: true # false where the partition alone gives the GPUs
max_memory: # the most that one node has, such as 180GB
max_walltime: # the most that the queue allows, such as 24h
pack: # such as 4h: cells of one size then run in turn, in jobs of at most that walltime
flags: [] # more for sbatch, such as --qos=normal
gpu_flags: []

# For cells with several nodes.
interface: # such as ib0
launcher: # by default, srun

# Memory and walltime are estimated for each job. These entries replace the estimates.
overrides: []
#  - cells: {engine: pymks, samples: [6000, 8000]}
#    memory: 180GB
#    walltime: 12h
