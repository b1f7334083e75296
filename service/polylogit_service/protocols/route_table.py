"""The one table of routes.

To add a protocol, write a module like `native` and list it here. Keys, limits, decompression, options,
batching, metrics, errors and OpenAPI then come with it, in the app and in the fast path.
"""

from dataclasses import replace

from polylogit_service.protocols import catalog, feedback, invocations, native, v1, v2, v2_catalog
from polylogit_service.protocols.routes import OWN, Route

_VERTEX = "Vertex AI"
_MODULES = {
    OWN: (native, catalog, feedback),
    "Open Inference Protocol: Triton and KServe V2": (v2, v2_catalog),
    "TensorFlow Serving and KServe V1": (v1,),
    "SageMaker and MLflow": (invocations,),
}
PROTOCOLS = [*_MODULES, _VERTEX]
"""In the order that OpenAPI shows them."""


def all_routes() -> list[Route]:
    """Return every route, tagged with its protocol. The first that matches a request takes it."""
    routes = [replace(route, protocol=_VERTEX) for route in v1.vertex_routes()]
    for protocol, modules in _MODULES.items():
        for module in modules:
            routes += [replace(route, protocol=protocol) for route in module.ROUTES]
    return routes
