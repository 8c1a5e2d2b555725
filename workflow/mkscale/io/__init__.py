"""Reading structures and targets, the study's store, and what commands write."""

# The size of a chunk in a dataset's store. It stands here because planning loads no NumPy.
STORED_CHUNK_VOXELS = 2**23
