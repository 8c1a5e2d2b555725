# Your PBS cluster. ../README.md explains each key; one without a value is left to PBS.
scheduler: pbs
name: pbs # starts the name of each cell, so give each cluster its own
account:
group:
queue:
gpu_queue:

# Lines that each job runs first, such as `module load python/3.11`.
setup: []
python: # the Python that jobs run; by default, the one that submits them

exclusive: false # true gives each cell whole nodes, and so steadier times
request_memory: true # false where the site refuses requests for memory
max_memory: # the most that one node has, such as 180GB
max_walltime: # the most that the queue allows, such as 24h
pack: # such as 4h: cells of one size then run in turn, in jobs of at most that walltime
use_select: true # false where the site takes -l ncpus=,mem= instead
select: # more for each chunk, such as model=rome
flags: [] # more for qsub, such as -P myproject
gpu_flags: []

# For cells with several nodes.
interface: # such as ib0
launcher: # by default, pbsdsh

# Memory and walltime are estimated for each job. These entries replace the estimates.
overrides: []
#  - cells: {engine: pymks, samples: [6000, 8000]}
#    memory: 180GB
#    walltime: 12h
