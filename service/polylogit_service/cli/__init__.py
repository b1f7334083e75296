"""The `polylogit` command: the library's subcommands, and those that need the service."""

from polylogit.cli import app, run
from polylogit_service.cli.demo import demo
from polylogit_service.cli.loadtest import loadtest
from polylogit_service.cli.route import route
from polylogit_service.cli.serve import serve

app.command()(serve)
app.command()(route)
app.command()(loadtest)
app.command()(demo)


def main() -> None:
    run(app)
