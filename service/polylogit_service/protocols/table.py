"""The one table of routes.

To add a protocol, write a module like `native` and list it here. Keys, limits, decompression, options,
batching, metrics, errors and OpenAPI then come with it, in the app and in the express lane.
"""

from polylogit_service.protocols import catalog, native, sagemaker, typical, v1, v2, v2_catalog, vertex
from polylogit_service.protocols.routes import Route


def all_routes() -> list[Route]:
    """The first that matches a request takes it."""
    fixed = (native, catalog, typical, v2, v2_catalog, v1, sagemaker)
    return [*vertex.routes(), *(route for module in fixed for route in module.ROUTES)]
