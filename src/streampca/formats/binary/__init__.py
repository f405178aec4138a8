"""Formats that store an array in one piece, compressed or not, and the reading that they share."""
