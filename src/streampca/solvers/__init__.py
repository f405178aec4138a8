"""Solvers say which summary to fold and how to finish it; the planner prices them."""
