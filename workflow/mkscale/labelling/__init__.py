"""The labelling of a source's samples with a property, in a table that can be resumed."""
