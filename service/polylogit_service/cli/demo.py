"""`polylogit demo`, which trains a small model and serves it."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from polylogit_service.cli.serve import require_unix
from polylogit_service.settings import Settings


def demo(
    port: Annotated[int, typer.Option(help="The port to listen on; 0 takes a free one.")] = 8080,
) -> None:
    """Train on scikit-learn's handwritten digits, serve the model, and show how to try it.

    It needs no files and no network. The model is deleted when the server stops.
    """
    require_unix()
    from polylogit_service.server import supervisor

    with tempfile.TemporaryDirectory(prefix="polylogit-demo-") as folder:
        model = Path(folder, "digits.onnx")
        settings = Settings.load(path=model, port=port, workers=1, log_level="warning")
        typer.echo("Training on 1,797 images of digits, each 8 × 8 pixels...", err=True)
        pixels, digit = train_digits(model)

        def print_instructions(url: str) -> None:
            body = json.dumps({"instances": [pixels]}, separators=(",", ":"))
            typer.echo(
                f"\nServing at {url} until Ctrl-C. Open that in a browser and draw a digit,\n"
                f"or in another terminal ask about this image of a {digit}:\n"
            )
            typer.echo(f"curl {url}/predict -H 'Content-Type: application/json' -d '{body}'\n")

        supervisor.serve(settings, print_instructions)


def train_digits(out: Path) -> tuple[list[int], int]:
    """Train and save the model. Return the pixels and the label of one image to try it on."""
    from sklearn.datasets import load_digits

    import polylogit

    digits = load_digits()
    polylogit.train(digits.images, digits.target).save(out)
    return digits.data[3].astype(int).tolist(), int(digits.target[3])
