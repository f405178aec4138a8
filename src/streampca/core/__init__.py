"""A model's life: fit, update, merge, solve and transform. Each step returns a new `FittedModel`."""
