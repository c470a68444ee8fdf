"""How a process tells operators what it is doing."""
