"""Two-point statistics, PCA and regression."""
