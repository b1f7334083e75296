"""How a protocol declares its routes. The app and the express lane both serve these declarations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from polylogit_service.messages import Reply, Request

if TYPE_CHECKING:
    from polylogit.schema.shapes import RawRows
    from polylogit_service.inference import Result
    from polylogit_service.model import Model
    from polylogit_service.service import Service


class Schema(BaseModel):
    """The base of the JSON bodies. Each is compiled when first used, so that the server is ready sooner."""

    model_config = ConfigDict(defer_build=True)


@dataclass(frozen=True, kw_only=True)
class Route:
    """`{name}` and `{version}` in the path make the head's `model_key`."""

    path: str
    method: str
    summary: str
    public: bool = False  # answers without an API key
    reply_schema: type[BaseModel] | None = None  # of a JSON reply, for OpenAPI
    produces: tuple[str, ...] = ()  # other media types of the reply, for OpenAPI


@dataclass(frozen=True, kw_only=True)
class Lookup(Route):
    """A route that answers at once, from memory. It is given no body.

    `service.registry.find(request.head.model_key)` gives the model in its path, or raises the 404.
    """

    answer: Callable[["Service", Request], Reply]
    method: str = "GET"


@dataclass(frozen=True, kw_only=True)
class Inference(Route):
    """A prediction route. `request.model` is the model in its path, or else the default one.

    `decode` reads `request.body`, already decompressed, and gives an array only if it is numeric with two
    dimensions. Both functions raise `PolylogitError` to refuse. They may run in the helper process, so
    they are module-level functions that use nothing but their arguments.
    """

    decode: Callable[[Request], "RawRows"]
    encode: Callable[[Request, "Result"], Reply]
    method: str = "POST"
    request_schema: type[BaseModel]  # of a JSON body, for OpenAPI
    consumes: tuple[str, ...] = ()  # other media types of the body, for OpenAPI
    example: Callable[["Model"], object]  # a valid JSON body, for OpenAPI
