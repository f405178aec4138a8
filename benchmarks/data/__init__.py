"""Seeded inputs, their files and their float64 answers."""
