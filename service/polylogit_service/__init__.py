"""The HTTP service for polylogit models."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polylogit_service.client import Client, ServiceError
    from polylogit_service.http.app import create_app
    from polylogit_service.settings import Settings

__all__ = ["Client", "ServiceError", "Settings", "create_app"]

# Imported on first use, so that the command line starts quickly.
_MODULES = {"Client": "client", "ServiceError": "client", "Settings": "settings", "create_app": "http.app"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
