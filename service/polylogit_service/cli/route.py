"""`polylogit route`."""

import json
from typing import Annotated

import typer

from polylogit.cli.flags import option
from polylogit.errors import PolylogitError, quoted


def route(
    model: Annotated[
        str, typer.Argument(metavar="MODEL_FOLDER_OR_URL", help="Such as models/churn or s3://BUCKET/churn.")
    ],
    *,
    live: Annotated[
        str | None, option("", "V", "The version that answers: by default the highest with no other role.")
    ] = None,
    canary: Annotated[
        str | None, option("", "V=SHARE", "A version that answers a share of the requests, such as 2=0.1.")
    ] = None,
    shadow: Annotated[
        str | None, option("", "V", "A version that gets the same requests, and answers nobody.")
    ] = None,
) -> None:
    """State a model's whole routing, and write its routing.json. With no option, print the routing."""
    from polylogit_service.models.model_folder import open_model_folder
    from polylogit_service.models.routing import routing_of

    routing = routing_of({"live": live, "canary": _canary(canary), "shadow": shadow})
    if isinstance(routing, str):
        raise PolylogitError(f"--{routing.replace('canary.', 'canary: the ', 1)}.")
    folder = open_model_folder(model, routing.named.values())
    if not routing.named:
        print(json.dumps(folder.read_routing().document()))
        return
    for note in folder.check(routing):
        typer.echo(note, err=True)
    text = json.dumps(routing.document())
    folder.write_routing(f"{text}\n".encode())
    print(text)


def _canary(text: str | None) -> dict[str, object] | None:
    if text is None:
        return None
    version, _, share = text.partition("=")
    try:
        return {"version": version, "share": float(share)}
    except ValueError:
        raise PolylogitError(f"--canary is V=SHARE, such as 2=0.1, not {quoted(text)}.") from None
