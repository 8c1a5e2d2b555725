"""The untimed jobs that prepare a study's data, one module for each rule."""
