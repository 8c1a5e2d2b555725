"""What a model's settings allow, for the library and for planning, which must load no NumPy."""

# A polynomial with more terms than samples is only warned of, up to this many.
MOST_SURPLUS_TERMS = 20_000
MOST_ANCHORS = 2000  # With more samples than this, a Gaussian process is sparse.


def unused_settings(features: str, regressor: str) -> list[str]:
    """The arguments of `PropertyModel` that have no effect in this combination."""
    unused = ["steps"]
    if features == "response":
        unused = ["correlations", "periodic", "cutoff", "tol", "max_iter"]
    if regressor == "gp":
        unused += ["degree", "n_components"] if features == "response" else ["degree"]
    return unused
