"""One entry point for each rule."""
