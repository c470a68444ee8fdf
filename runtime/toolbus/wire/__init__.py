"""The records that travel on the bus, and the names and limits that every role shares."""
