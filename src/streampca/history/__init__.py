"""Which data a model has seen, and which parts of some files are new to it."""
