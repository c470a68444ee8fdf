"""Tools from elsewhere, built on the public tool API."""
