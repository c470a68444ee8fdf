"""The HTTP API and the console. A replica holds nothing that the bus could not give it again."""
