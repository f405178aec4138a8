"""The calls that differ between operating systems: files, locks, memory, limits, scratch space and signals."""
