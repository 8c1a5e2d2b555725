"""The pipelines that a study times, behind one interface."""
