"""The roles: thin shells that connect the decisions in `core` to the bus."""
