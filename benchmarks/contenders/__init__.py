"""The jobs that rows run. Each takes a `Trial`, and times its own work with it."""
