"""Arrays that are stored in one piece."""
