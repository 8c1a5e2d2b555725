# Your Grid Engine cluster. ../README.md explains each key; one without a value is left out.
scheduler: sge
name: sge # starts the name of each cell, so give each cluster its own
account:
group:
queue:
gpu_queue:
parallel_environment: smp # for several cores of one node; `qconf -spl` lists yours

# Lines that each job runs first, such as `module load python/3.11`.
setup: []
python: # the Python that jobs run; by default, the one that submits them

exclusive: false # true gives each cell whole nodes, and so steadier times
request_memory: true # false where the site refuses requests for memory
max_memory: # the most that one node has, such as 180GB
max_walltime: # the most that the queue allows, such as 24h
pack: # such as 4h: cells of one size then run in turn, in jobs of at most that walltime
flags: [] # more for qsub, such as -P myproject
gpu_flags: -l gpu={gpus} # Grid Engine has no standard name for GPUs

# For cells with several nodes.
multi_node_environment: mpi # must give each node {cores} slots
interface: # such as ib0
launcher: # by default, Open MPI's mpirun

# Memory and walltime are estimated for each job. These entries replace the estimates.
overrides: []
#  - cells: {engine: pymks, samples: [6000, 8000]}
#    memory: 180GB
#    walltime: 12h
