"""Tools for working on toolbus, which are not part of the package."""
