"""Whole tasks as public functions: one for each command."""
