"""The aggregator's logic, as a pure function."""
