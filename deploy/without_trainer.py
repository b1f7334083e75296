#!/opt/polylogit/bin/python
"""The `polylogit` command of the `serve` image, which says so when a subcommand needs the trainer."""

import sys

from polylogit_service.cli import main

if __name__ == "__main__":
    try:
        main()
    except ModuleNotFoundError as error:
        sys.exit(f"error: this image has no trainer (it lacks {error.name}). Build it with --target cpu.")
