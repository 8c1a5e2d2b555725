"""The scaling study. Its top-level modules import nothing heavy, so that planning is quick."""
