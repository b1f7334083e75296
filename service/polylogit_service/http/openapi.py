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


class Error(JsonShape):
    error: str = Field(description="The cause, with the row (from 0) and the column where there is one.")
    code: str = Field(description="The kind of error, such as `too_many_rows`. It is stable.")
    row: int | None = Field(None, description="The row at fault, from 0. Left out if there is none.")
    column: str | None = Field(None, description="The column at fault. Left out if there is none.")


def document(base: dict[str, Any], service: Service, model: ServedModel | None) -> dict[str, Any]:
    """Return the whole document. `base` describes FastAPI's own routes, and `model` gives the examples."""
    spec = deepcopy(base)
    components = spec.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    paths: dict[str, Any] = {}
    for route in service.routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, model, schemas)
    for route in monitoring.ROUTES:
        operation = _operation(route, model, schemas)
        if route.unavailable_reason:
            refusal = {"description": route.unavailable_reason, "content": _content(Error, (), schemas)}
            operation["responses"]["422"] = refusal
        paths[route.path] = {"get": operation}
    paths |= spec["paths"]
    protocols = {path: _protocol_of(operations) for path, operations in paths.items()}
    ordered = sorted(paths, key=lambda path: PROTOCOLS.index(protocols[path]))
    spec["paths"] = {path: paths[path] for path in ordered}
    spec["tags"] = [{"name": name} for name in PROTOCOLS if name in protocols.values()]
    if service.settings.api_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"key": []}]
    return spec


def _protocol_of(operations: dict[str, Any]) -> str:
    """Return the protocol of a path, which is the tag of its first operation."""
    first = next(iter(operations.values()))
    return str(first["tags"][0])


def _path_parameters(route: Route, model: ServedModel | None) -> list[dict[str, Any]]:
    examples = {"name": model.name, "version": model.version} if model else {}
    _, _, names = compile_path(route.path)
    parameters = []
    for name in names:
        parameter = {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        if name in examples:
            parameter["example"] = examples[name]
        parameters.append(parameter)
    return parameters


def _operation(route: Route, model: ServedModel | None, schemas: dict[str, Any]) -> dict[str, Any]:
    parameters = _path_parameters(route, model)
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
    error = _content(Error, (), schemas)
    responses = {
        "200": {"description": "OK", "content": _content(route.reply_shape, route.produces, schemas)}
    }
    for status in statuses:
        responses[str(status)] = {"description": _ERRORS[status], "content": error}
    return operation | {"parameters": parameters, "responses": responses}


def _query_parameters() -> list[dict[str, Any]]:
    parameters = []
    for name, schema in QueryOptions.model_json_schema()["properties"].items():
        description = schema.pop("description", "")
        # An option that is None is simply left out of the query, so only its other type is shown.
        shown = schema["anyOf"][0] if "anyOf" in schema else schema
        parameters.append({"name": name, "in": "query", "description": description, "schema": shown})
    return parameters


def _content(
    schema: type[BaseModel] | None, others: tuple[str, ...], schemas: dict[str, Any]
) -> dict[str, Any]:
    """Describe the media types of a body. Its JSON schema is added to `schemas`, and referred to."""
    content: dict[str, Any] = {}
    if schema:
        described = schema.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= described.pop("$defs", {})
        schemas[schema.__name__] = described
        content[JSON] = {"schema": {"$ref": f"#/components/schemas/{schema.__name__}"}}
    for media_type in others:
        described = {"type": "string"}
        if not media_type.startswith("text/"):
            described["format"] = "binary"
        if media_type == MULTIPART:
            described = {"type": "object", "properties": {IMAGE: described}, "required": [IMAGE]}
        content[media_type] = {"schema": described}
    return content
