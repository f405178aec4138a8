"""Which solver runs and on what schedule, worked out from the headers and the budget."""
