"""Arrays that are objects in this process: one module for each library, and the adapters that they share."""
