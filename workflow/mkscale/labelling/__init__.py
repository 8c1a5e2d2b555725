"""From structures to a table of their properties."""
