"""Tables made from cell records."""
