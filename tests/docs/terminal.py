"""Follow a page as its reader would: run each block of code, and compare the output that the page shows.

A `sh` or `python` block is run. A `text` or `json` block is the output of the command before it, shortened:
it may leave out lines, keys and the end of a list, and its numbers need only be near the real ones.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.servers import is_listening, reserved_port, wait_until

# These set up an environment. The tests have their own, and test_readme.py checks the names in them.
SETUP_LINE = re.compile(r"(make|source|python3 -m venv|(\S+/)?pip install) ")
NUMBER = re.compile(r"(?<![\w.])([-+]?\d+(?:,\d{3})*(?:\.\d+)?%?)")


@dataclass
class Step:
    language: str
    code: str
    shown: str | None = None
    shown_language: str | None = None


def read_steps(page, section=None):
    """The page's steps, or those under one heading."""
    steps = []
    heading = None
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[position + 1].content
        if token.type != "fence" or section not in (None, heading):
            continue
        if token.info in ("sh", "python"):
            steps.append(Step(token.info, token.content))
        else:
            steps[-1].shown = token.content
            steps[-1].shown_language = token.info
    assert steps, f"{page.name} has no code under {section!r}"
    return steps


def numbers_agree(shown, actual):
    """Within what another platform's arithmetic might change: a row or two, or a near tie in validation."""
    if shown.endswith("%") != actual.endswith("%"):
        return False
    expected, found = (float(text.replace(",", "").removesuffix("%")) for text in (shown, actual))
    if shown.endswith("%"):
        return found == pytest.approx(expected, abs=2)
    if "." in shown:
        return found == pytest.approx(expected, rel=0.05, abs=0.02)
    return found == expected


def line_agrees(shown, actual):
    expected, found = (NUMBER.split(" ".join(line.split())) for line in (shown, actual))
    return expected[::2] == found[::2] and all(map(numbers_agree, expected[1::2], found[1::2]))


def text_agrees(shown, actual):
    remaining = iter(actual.splitlines())
    lines = [line for line in shown.splitlines() if line != "..."]
    return all(any(line_agrees(line, other) for other in remaining) for line in lines)


def json_agrees(shown, actual):
    if isinstance(shown, dict) and isinstance(actual, dict):
        return all(key in actual and json_agrees(value, actual[key]) for key, value in shown.items())
    if isinstance(shown, list) and isinstance(actual, list):
        return len(shown) <= len(actual) and all(map(json_agrees, shown, actual))
    if isinstance(shown, float):
        return actual == pytest.approx(shown, rel=0.05, abs=0.02)
    return shown == actual


def output_agrees(step, output):
    if step.shown is None:
        return True
    if step.shown_language == "json":
        return json_agrees(json.loads(step.shown), json.loads(output))
    return text_agrees(step.shown, output)


class Terminal:
    """A reader's folder and server. Port 8080 becomes a free one."""

    def __init__(self, folder):
        if not shutil.which("curl"):
            pytest.skip("needs curl")
        self.folder = folder
        self.port = reserved_port()
        self.server = None
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "POLYLOGIT_PORT": str(self.port),
            "POLYLOGIT_WORKERS": "1",
            "OPENBLAS_NUM_THREADS": "1",  # idle threads would spin on the other tests' core
        }

    def follow(self, steps, stand_ins=None):
        """`stand_ins` maps the start of a command that downloads to a function to call in its place."""
        for step in steps:
            if step.language == "python":
                output = self._run([sys.executable, "-c", step.code])
            else:
                output = self._run_shell(step.code, stand_ins or {})
            if step.code.startswith("curl localhost") and not output_agrees(step, output):
                self._ask_again(step)
            else:
                assert output_agrees(step, output), f"the page shows\n{step.shown}\nfor\n{output}"

    def stop_server(self):
        if self.server is not None:
            self.server.terminate()
            self.server.wait(60)
            self.server = None

    def _ask_again(self, step):
        """The server takes a moment to notice a new file."""
        wait_until(lambda: output_agrees(step, self._run_shell(step.code, {})))

    def _run_shell(self, code, stand_ins):
        """What the last command printed."""
        output = ""
        for command in re.split(r"\n(?! )", code.strip()):  # an indented line continues a command
            stand_in = next((call for start, call in stand_ins.items() if command.startswith(start)), None)
            if stand_in is not None:
                stand_in()
            elif command.startswith("polylogit serve"):
                self._start_server(command)
            elif command.startswith("curl"):
                output = self._curl(command)
            elif not SETUP_LINE.match(command):
                output = self._run(["bash", "-c", command])
        return output

    def _curl(self, command):
        assert "localhost:8080" in command, f"a download needs a stand-in: {command}"
        command = command.replace("localhost:8080", f"127.0.0.1:{self.port}")
        return self._run(["bash", "-c", command.replace("curl", "curl --noproxy '*' --fail-with-body", 1)])

    def _start_server(self, command):
        self.stop_server()
        self.server = subprocess.Popen(shlex.split(command), cwd=self.folder, env=self.env)
        wait_until(lambda: is_listening(self.port) or self.server.poll() is not None, 60)
        assert self.server.poll() is None, f"{command} exited"

    def _run(self, line):
        done = subprocess.run(
            line, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=300, check=False
        )
        print(f"$ {line[-1]}\n{done.stdout}")
        assert done.returncode == 0, done.stderr
        return done.stdout
