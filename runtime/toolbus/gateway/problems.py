"""The one form of every error."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbus.errors import BusUnavailable, ConfigError, NotFound


class Detail(BaseModel):
    code: str
    message: str
    """The cause and the next step."""


class ErrorBody(BaseModel):
    error: Detail


class Problem(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers

    def response(self) -> Response:
        body = json.dumps({"error": {"code": self.code, "message": str(self)}})
        return Response(body, self.status, self.headers, "application/json")


def unavailable(message: str) -> Problem:
    return Problem(503, "unavailable", message, {"Retry-After": "2"})


def as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case NotFound():
            return Problem(404, "not_found", str(error))
        case ConfigError():
            return Problem(422, "invalid_request", str(error))
        case BusUnavailable():
            return unavailable(str(error))
        case RequestValidationError():
            listed = (
                f"{'.'.join(map(str, e['loc']))}: {e['msg']}"[:300] for e in error.errors()[:5]
            )
            message = f"{'; '.join(listed)}. Send JSON, as /openapi.json describes it."
            return Problem(422, "invalid_request", message)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            message = f"{error.detail}. See /openapi.json for the routes and their bodies."
            return Problem(error.status_code, code, message, error.headers)
    return Problem(500, "internal", "The gateway failed. Its log has the traceback.")
