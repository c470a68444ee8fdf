"""What an operator runs against a namespace: `doctor`, and the plan of topics and ACLs."""
