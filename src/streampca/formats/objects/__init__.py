"""Arrays that are objects in this process."""
