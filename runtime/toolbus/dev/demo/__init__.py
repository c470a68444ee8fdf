"""A small shop, for `toolbus demo` and for the services in `executors/`."""
