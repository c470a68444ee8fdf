"""Reads an OpenAPI operation as a tool's definition, and turns a call into an HTTP request."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from toolbus.errors import ConfigError
from toolbus.toolkits.http.documents import Schemas, resolve
from toolbus.toolkits.http.endpoint import Request, is_header_value
from toolbus.tools import ToolError
from toolbus.wire.base import JsonObject

_METHODS = ("get", "head", "put", "post", "patch", "delete")
_FORM = "application/x-www-form-urlencoded"
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}
# A model must not choose these, whatever the document says.
_OUR_HEADERS = re.compile(
    r"host|authorization|cookie|idempotency-key|accept.*|content-.*|transfer-encoding|connection"
    r"|proxy-.*|forwarded|x-forwarded-.*|x-http-method.*|x-original-url|x-rewrite-url"
)


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    place: str
    """"path", "query" or "header"; or "body", with the media type as its name."""
    style: str = "form"
    explode: bool = True


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    description: str
    input_schema: JsonObject
    parameters: dict[str, Parameter]
    """The parameter that each argument fills, by the argument's name."""

    def request(self, arguments: JsonObject) -> Request:
        path: dict[str, str] = {}
        query: list[tuple[str, str]] = []
        headers: dict[str, str] = {}
        body: JsonObject = {}
        for name, value in arguments.items():
            match parameter := self.parameters[name]:
                case Parameter(place="path"):
                    path[parameter.name] = _text(value)
                case _ if value is None:
                    continue
                case Parameter(place="query"):
                    query += _pairs(parameter, value)
                case Parameter(place="header"):
                    headers[parameter.name] = _header(name, value)
                case _:
                    headers["Content-Type"] = parameter.name
                    body = {"data" if parameter.name == _FORM else "json": value}
        return Request(self.method, _fill(self.path, path), query, headers, body)


def find_operations(document: JsonObject) -> dict[str, tuple[str, str]]:
    """Map each operation's "GET /path", and its operationId if any, to its method and path."""
    found = {}
    for path, item in (document.get("paths") or {}).items():
        for method in _METHODS if str(path).startswith("/") else ():
            if isinstance(operation := (resolve(document, item) or {}).get(method), dict):
                found[f"{method.upper()} {path}"] = (method, path)
                if "operationId" in operation:
                    found[str(operation["operationId"])] = (method, path)
    return found


def read_operation(
    document: JsonObject, method: str, path: str, given: Collection[str]
) -> Operation:
    """`given` names the headers and query parameters that the executor fills in, in lower case."""
    item, schemas = resolve(document, document["paths"][path]), Schemas(document)
    operation = item[method]
    parameters: dict[str, Parameter] = {}
    properties: JsonObject = {}
    required = []
    for parameter, declared in (
        *_parameters(document, item, operation, given),
        *_body(document, operation),
    ):
        name = "body" if parameter.place == "body" else parameter.name
        name = f"{name}_in_{parameter.place}" if name in parameters else name
        parameters[name] = parameter
        about = {"description": declared["description"]} if declared.get("description") else {}
        properties[name] = schemas.convert(declared.get("schema") or {}) | about
        if declared.get("required") or parameter.place == "path":
            required.append(name)
    filled = {each.name for each in parameters.values() if each.place == "path"}
    if missing := set(re.findall(r"\{(.*?)\}", path)) - filled:
        raise ConfigError(f"its path has {{{min(missing)}}}, which is not among its parameters.")
    schema: JsonObject = {"type": "object", "properties": properties, "required": required}
    schema |= {"additionalProperties": False} | (
        {"$defs": schemas.definitions} if schemas.definitions else {}
    )
    texts = dict.fromkeys(
        str(operation.get(key) or "").strip() for key in ("summary", "description")
    )
    return Operation(method.upper(), path, "\n\n".join(filter(None, texts)), schema, parameters)


def _parameters(
    document: JsonObject, item: JsonObject, operation: JsonObject, given: Collection[str]
) -> Iterator[tuple[Parameter, JsonObject]]:
    listed = (
        resolve(document, each) for at in (item, operation) for each in at.get("parameters", ())
    )
    for (place, name), declared in {(each["in"], each["name"]): each for each in listed}.items():
        if place != "path" and name.lower() in given:
            continue
        if place == "cookie" or (place == "header" and _OUR_HEADERS.fullmatch(name.lower())):
            continue
        style = declared.get("style", "form")
        yield Parameter(name, place, style, declared.get("explode", style == "form")), declared


def _body(document: JsonObject, operation: JsonObject) -> Iterator[tuple[Parameter, JsonObject]]:
    body = resolve(document, operation.get("requestBody")) or {}
    content = body.get("content") or {}
    usable = [kind for kind in content if re.match(r"application/([\w.-]+\+)?json", kind)]
    if kind := next(iter(usable), _FORM if _FORM in content else None):
        yield Parameter(kind, "body"), body | {"schema": (content[kind] or {}).get("schema")}
    elif body.get("required"):
        raise ConfigError(f"its body is {', '.join(content)}, and only JSON and forms are sent.")


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _pairs(parameter: Parameter, value: Any) -> list[tuple[str, str]]:
    name = parameter.name
    if isinstance(value, dict):
        # An object's keys are never sent bare, since they could pass for other parameters.
        if parameter.style == "deepObject":
            return [(f"{name}[{key}]", _text(item)) for key, item in value.items()]
        return [(name, _text(value))]
    if isinstance(value, list) and not parameter.explode:
        return [(name, _SEPARATORS.get(parameter.style, ",").join(map(_text, value)))]
    return [(name, _text(item)) for item in (value if isinstance(value, list) else [value])]


def _header(name: str, value: Any) -> str:
    if not is_header_value(text := _text(value)):
        raise ToolError(f"Not run: {name} may hold only printable ASCII, on one line.")
    return text


def _fill(template: str, values: dict[str, str]) -> str:
    path = re.sub(r"\{(.*?)\}", lambda match: quote(values[match[1]], safe=""), template)
    # Some servers and proxies decode an escaped slash, even twice, before they resolve dots.
    segments = re.split(r"[/\\;]", unquote(unquote(path)))
    if not all(each.strip("/\\") for each in values.values()) or {".", ".."} & set(segments):
        raise ToolError("Not run: a part of the path is empty, '.' or '..'. Give a real value.")
    return path
