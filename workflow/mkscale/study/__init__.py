"""What a study consists of. Imports nothing heavy, so that planning is quick."""
