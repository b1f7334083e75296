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
    """Serve model files over HTTP.

    Every option is also a variable: --max-body is POLYLOGIT_MAX_BODY, and PATH is POLYLOGIT_PATH.
    """
    require_unix()
    settings = Settings.load(**{name: value for name, value in options.items() if value != []})
    start_no_blas_threads()
    gc.disable()  # until the server is ready: importing and loading leave next to nothing to collect
    from polylogit_service.server import supervisor

    supervisor.serve(settings)


def require_unix() -> None:
    """The server shares a socket among processes, locks files and drains on signals, all in Unix's way."""
    if sys.platform == "win32":
        raise PolylogitError("the server does not run on Windows: run it under WSL, or in a container")


def _parameter(name: str, field: FieldInfo) -> Parameter:
    """Values stay text and default to None, for `Settings` to parse or to take from the environment."""
    flag, default, meaning = f"--{name.replace('_', '-')}", field.default, field.description or ""
    kind: Any = str | None
    if name == "path":
        info = typer.Argument(metavar="PATH", help=meaning, show_default=False)
    elif isinstance(default, bool):
        kind, info = bool | None, typer.Option(flag, help=meaning, metavar=" ", show_default=False)
    elif isinstance(default, tuple):
        kind, info = (
            list[str] | None,
            typer.Option(flag, help=f"{meaning} Repeatable.", metavar="TEXT", show_default=False),
        )
    else:
        shown = default.human_readable() if isinstance(default, ByteSize) else default
        metavar = _METAVARS.get(field.annotation, "TEXT")
        info = typer.Option(
            flag, help=meaning, metavar=metavar, show_default=shown not in (None, "") and str(shown)
        )
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, info])


_PARAMETERS = [_parameter(name, field) for name, field in Settings.model_fields.items()]
serve.__signature__ = Signature(_PARAMETERS)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}
