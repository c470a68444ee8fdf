"""A model's own `options`, laid over a request's body."""

from toolbus.wire.base import JsonObject


def with_options(body: JsonObject, options: JsonObject) -> JsonObject:
    """Objects are merged at every depth, and None takes a field out."""
    merged = dict(body)
    for name, value in options.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = with_options(merged[name], value)
        else:
            merged[name] = value
    return merged
