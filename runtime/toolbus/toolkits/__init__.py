"""Tools that are not Python functions, built on the same API as those that are."""
