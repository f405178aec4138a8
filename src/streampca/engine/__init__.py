"""The one fold: workers turn blocks into summaries, which merge in a fixed order, on threads or on a cluster."""
