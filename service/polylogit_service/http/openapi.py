"""The OpenAPI document: FastAPI's own, plus the table of routes, with examples from a loaded model."""

from copy import deepcopy
from typing import Any

from pydantic import BaseModel, Field
from starlette.routing import compile_path

from polylogit.schema.picture_field import IMAGE
from polylogit_service.codecs.json_body import JsonShape
from polylogit_service.codecs.media import JSON, MULTIPART
from polylogit_service.engine.query import QueryOptions
from polylogit_service.http import monitoring
from polylogit_service.http.service import Service
from polylogit_service.models.served_model import ServedModel
from polylogit_service.protocols.route_table import PROTOCOLS
from polylogit_service.protocols.routes import FeedbackRoute, PredictRoute, Route

_ERRORS = {
    400: "The body cannot be read.",
    401: "The API key is missing or wrong.",
    403: "The server has no API key, and the Host or the Origin is another site's.",
    404: "There is no such model or version.",
    406: "The Accept header rules out every type of the reply.",
    408: "The request arrived too slowly.",
    409: "The request relies on an order of columns or classes in which the versions differ.",
    413: "The body has too many bytes or rows, or its reply would be too large.",
    415: "The Content-Type or Content-Encoding is not supported.",
    422: "The body or an option can be read, but is wrong.",
    431: "The URL and headers are too large.",
    503: "The server is overloaded or not ready. Retry-After says when to try again.",
}


class ErrorReply(JsonShape):
    error: str = Field(description="The cause, with the row (from 0) and the column where there is one.")
    code: str = Field(description="The kind of error, such as `too_many_rows`. It is stable.")
    row: int | None = Field(None, description="The row at fault, from 0. Left out if there is none.")
    column: str | None = Field(None, description="The column at fault. Left out if there is none.")


def document(base: dict[str, Any], service: Service, model: ServedModel | None) -> dict[str, Any]:
    """`base` describes FastAPI's own routes. `model`, if any, gives the examples."""
    spec = deepcopy(base)
    components = spec.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    paths: dict[str, Any] = {}
    for route in service.routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, model, schemas)
    for route in monitoring.ROUTES:
        operation = _operation(route, model, schemas)
        if route.unavailable_reason:
            refusal = {"description": route.unavailable_reason, "content": _content(ErrorReply, (), schemas)}
            operation["responses"]["422"] = refusal
        paths[route.path] = {"get": operation}
    paths |= spec["paths"]
    protocols = {path: next(iter(operations.values()))["tags"][0] for path, operations in paths.items()}
    spec["paths"] = {
        path: paths[path] for path in sorted(paths, key=lambda path: PROTOCOLS.index(protocols[path]))
    }
    spec["tags"] = [{"name": name} for name in PROTOCOLS if name in protocols.values()]
    if service.settings.api_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
    return spec


def _operation(route: Route, model: ServedModel | None, schemas: dict[str, Any]) -> dict[str, Any]:
    examples = {"name": model.name, "version": model.version} if model else {}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        | ({"example": examples[name]} if name in examples else {})
        for name in compile_path(route.path)[2]
    ]
    statuses = [503] if route.public else [401, 404]
    operation: dict[str, Any] = {"summary": route.summary, "tags": [route.protocol]}
    if route.public:
        operation["security"] = []
    if isinstance(route, PredictRoute):
        statuses = list(_ERRORS)
        if not isinstance(route, FeedbackRoute):
            parameters += _query_parameters()
        content = _content(route.request_shape, route.consumes, schemas)
        if model:
            content[JSON]["example"] = route.example(model)
        operation["requestBody"] = {"required": True, "content": content}
    error = _content(ErrorReply, (), schemas)
    responses = {
        "200": {"description": "OK", "content": _content(route.reply_shape, route.produces, schemas)}
    }
    responses |= {str(status): {"description": _ERRORS[status], "content": error} for status in statuses}
    return operation | {"parameters": parameters, "responses": responses}


def _query_parameters() -> list[dict[str, Any]]:
    """An option that may be None is simply left out of the query, so only its other type is shown."""
    return [
        {
            "name": name,
            "in": "query",
            "description": schema.pop("description", ""),
            "schema": schema.get("anyOf", [schema])[0],
        }
        for name, schema in QueryOptions.model_json_schema()["properties"].items()
    ]


def _content(
    schema: type[BaseModel] | None, others: tuple[str, ...], schemas: dict[str, Any]
) -> dict[str, Any]:
    """The media types of a body. The JSON schema is added to `schemas`, and referred to."""
    content: dict[str, Any] = {}
    if schema:
        described = schema.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= described.pop("$defs", {}) | {schema.__name__: described}
        content[JSON] = {"schema": {"$ref": f"#/components/schemas/{schema.__name__}"}}
    for media_type in others:
        form = {} if media_type.startswith("text/") else {"format": "binary"}
        described = {"type": "string", **form}
        if media_type == MULTIPART:
            described = {"type": "object", "properties": {IMAGE: described}, "required": [IMAGE]}
        content[media_type] = {"schema": described}
    return content
