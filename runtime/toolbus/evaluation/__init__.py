"""Running cases with expected calls, to see whether a model picks the right tools."""
