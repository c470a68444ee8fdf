"""The decisions: pure functions that read no clock, randomness, setting or socket."""
