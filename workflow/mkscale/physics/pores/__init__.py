"""The multigrid solver of the tortuosity, which works on the pores alone."""
