"""`polylogit route`, which reads and writes a model's routing.json."""

import json
from typing import Annotated

import typer

from polylogit.cli.flags import option
from polylogit.errors import PolylogitError, quoted


def route(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL_FOLDER_OR_URL",
            help="The folder of one model's versions, such as models/churn or s3://BUCKET/churn.",
        ),
    ],
    *,
    live: Annotated[
        str | None,
        option("", "V", "The version that answers requests. By default, the highest with no other role."),
    ] = None,
    canary: Annotated[
        str | None, option("", "V=SHARE", "A version that answers a share of the requests, such as 2=0.1.")
    ] = None,
    shadow: Annotated[
        str | None,
        option("", "V", "A version that gets a copy of the requests. Its answers are only compared."),
    ] = None,
) -> None:
    """Choose a model's live, canary and shadow versions. With no option, print the present choice.

    Each call replaces the model's whole routing.json, so a canary or shadow that is left out is removed. The
    versions are loaded and checked first. Running servers follow the new file without a restart.
    """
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
    """Parse the value of --canary."""
    if text is None:
        return None
    version, _, share = text.partition("=")
    try:
        return {"version": version, "share": float(share)}
    except ValueError:
        raise PolylogitError(f"--canary is V=SHARE, such as 2=0.1, not {quoted(text)}.") from None
