"""`polylogit serve`. Its options are made from `Settings`, so that each setting is defined once."""

import gc
import sys
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from polylogit.errors import PolylogitError
from polylogit.system.machine import start_no_blas_threads
from polylogit_service.settings import Settings

_METAVARS: dict[object, str] = {
    ByteSize: "SIZE",
    float: "SECONDS",
    int: "N",
    int | None: "N",
    Path | None: "FILE",
    Path | str | None: "FILE|URL",
}


def serve(**options: Any) -> None:
    """Serve model files over HTTP, and optionally gRPC.

    New and changed files are loaded without a restart. Every option is also an environment variable:
    --max-body is POLYLOGIT_MAX_BODY, and PATH is POLYLOGIT_PATH. A SIZE is a number of bytes, or has a unit,
    as in 16MiB.
    """
    require_unix()
    # Typer gives an empty list for a repeatable option that was left out.
    given = {name: value for name, value in options.items() if value != []}
    settings = Settings.load(**given)
    start_no_blas_threads()
    gc.disable()  # until the server is ready: importing and loading leave next to nothing to collect
    from polylogit_service.server import supervisor

    supervisor.serve(settings)


def require_unix() -> None:
    """Refuse Windows, since the server shares sockets, locks files and handles signals in Unix's way."""
    if sys.platform == "win32":
        raise PolylogitError("the server does not run on Windows: run it under WSL, or in a container")


def _parameter(name: str, field: FieldInfo) -> Parameter:
    """Return the command's parameter for one setting.

    Values stay text and default to None, so that `Settings` parses them or takes them from the environment.
    """
    flag = f"--{name.replace('_', '-')}"
    default = field.default
    description = field.description or ""
    kind: Any = str | None
    if name == "path":
        info = typer.Argument(metavar="PATH", help=description, show_default=False)
    elif isinstance(default, bool):
        kind = bool | None
        info = typer.Option(flag, help=description, metavar=" ", show_default=False)
    elif isinstance(default, tuple):
        kind = list[str] | None
        info = typer.Option(flag, help=f"{description} Repeatable.", metavar="TEXT", show_default=False)
    else:
        metavar = _METAVARS.get(field.annotation, "TEXT")
        info = typer.Option(flag, help=description, metavar=metavar, show_default=_shown_default(default))
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, info])


def _shown_default(default: object) -> str | bool:
    """Return a default as the help shows it, or False if there is none."""
    if default in (None, ""):
        return False
    if isinstance(default, ByteSize):
        return default.human_readable().replace(".0", "")
    return str(default)


_PARAMETERS = [_parameter(name, field) for name, field in Settings.model_fields.items()]
serve.__signature__ = Signature(_PARAMETERS)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}
