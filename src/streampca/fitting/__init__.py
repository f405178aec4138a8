"""A model's life: fitting it, adding data, merging, solving and applying it. Each step makes a new `Fitted`."""
