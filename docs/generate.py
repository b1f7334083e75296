"""Write docs/reference/commands.md and python.md from the code's own help and docstrings."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from textwrap import fill, indent
from types import ModuleType
from typing import Any

import typer
from pydantic import BaseModel
from typer.core import TyperArgument, TyperGroup, TyperOption

import polylogit
import polylogit_service.cli  # which adds its commands to `app`
from polylogit.cli import app
from polylogit_service.settings import variable

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/generate.py. To change it, edit the code and run `make docs`. -->"
MAX_SIGNATURE_WIDTH = 100

# Flags, variables and URLs in plain help text, which read better as code.
CODE_IN_HELP = re.compile(r"`[^`]*`|(?<![\w-])--[a-z][\w-]*|\b[A-Z]+_[A-Z_]+\b|\b\w+://[\w/]*")
SECTION_HEADING = re.compile(r"^(\w+)\n-{3,}$", re.MULTILINE)


def commands_page() -> str:
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    panels = {name: option_panels(name, command) for name, command in group.commands.items()}
    uses = Counter(panel for each in panels.values() for panel in each.items())
    shared = {title: table for (title, table), count in uses.items() if title and count > 1}

    contents = ["| Command | What it does |", "|---|---|"]
    sections = []
    for name, command in group.commands.items():
        description = with_code(inspect.cleandoc(command.help or ""))
        contents.append(table_row(link(f"`{name}`"), description.partition("\n\n")[0]))
        sections += [f"## {name}", f"    {usage(name, command)}", description]
        for title, table in panels[name].items():
            if shared.get(title) == table:
                sections.append(f"It also takes the options under {link(title)}.")
            else:
                sections += [f"**{title}**", table] if title else [table]
    for title, table in shared.items():
        sections += [f"## {title}", table]

    introduction = (
        "`polylogit COMMAND --help` prints the same text, and `polylogit --version` prints the version."
    )
    return page("Commands", introduction, "\n".join(contents), *sections)


def usage(name: str, command: Any) -> str:
    words = ["polylogit", name]
    for parameter in command.params:
        if parameter.required:
            words.append(spelling(parameter))
        elif isinstance(parameter, TyperArgument):
            words.append(f"[{spelling(parameter)}]")
    if any(isinstance(parameter, TyperOption) and not parameter.required for parameter in command.params):
        words.append("[OPTIONS]")
    return " ".join(words)


def option_panels(name: str, command: Any) -> dict[str, str]:
    """A table for each group of options that --help shows, by its title. The first has no title."""
    headings = ["Option", "Variable", "Meaning"] if name == "serve" else ["Option", "Meaning"]
    rows: dict[str, list[str]] = {"": []}
    for parameter in command.params:
        if parameter.hidden:
            continue
        cells = [f"`{spelling(parameter)}`", meaning(parameter)]
        if name == "serve":
            cells.insert(1, f"`{variable(parameter.name)}`")
        rows.setdefault(parameter.rich_help_panel or "", []).append(table_row(*cells))
    header = [table_row(*headings), "|---" * len(headings) + "|"]
    return {title: "\n".join(header + lines) for title, lines in rows.items() if lines}


def spelling(parameter: TyperArgument | TyperOption) -> str:
    """How it is typed, such as `--out FILE` or `--header, --no-header`."""
    placeholder = parameter.metavar or parameter.name.upper()
    if isinstance(parameter, TyperArgument):
        return placeholder
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {placeholder}"


def meaning(parameter: TyperArgument | TyperOption) -> str:
    text = with_code(parameter.help or "")
    if isinstance(parameter.show_default, str):
        return f"{text} Default: `{parameter.show_default}`."
    if parameter.default is None or isinstance(parameter.default, bool) or "default" in text:
        return text
    return f"{text} Default: `{parameter.default}`."


def with_code(text: str) -> str:
    return CODE_IN_HELP.sub(lambda found: f"`{found[0].strip('`')}`", text)


def python_page() -> str:
    introduction = (
        "These are all the public names. Import each from its package, as in `from polylogit import Model`. "
        "[Output](output.md) describes the dictionaries that they return, and the attributes of errors."
    )
    writer = ApiWriter()
    sections = [*writer.package(polylogit), *writer.package(polylogit_service)]
    return page("Python API", introduction, *sections)


class ApiWriter:
    """It describes a base class or a parameter once, and later links to that place."""

    def __init__(self) -> None:
        self.class_homes: dict[type, str] = {}
        self.parameter_homes: dict[str, str] = {}

    def package(self, package: ModuleType) -> Iterator[str]:
        names = sorted(package.__all__, key=lambda name: name != "train")  # it is where most readers start
        yield f"## {package.__name__}"
        yield ", ".join(link(f"`{name}`") for name in names)
        for name in names:
            member = getattr(package, name)
            yield f"### {name}"
            if inspect.isclass(member):
                yield from self.public_class(name, member)
            else:
                yield signature_block(name, parameters(member))
                yield self.docstring(member, name)

    def public_class(self, name: str, cls: type) -> Iterator[str]:
        if issubclass(cls, BaseModel):
            yield signature_block(name, ["*", *cls.model_fields])
        elif not issubclass(cls, BaseException) and cls is not polylogit.Model:  # users construct neither
            yield signature_block(name, parameters(cls))
        yield self.docstring(cls, name)

        for base in cls.__mro__:
            members = public_members(base)
            if not members:
                continue
            home = self.class_homes.setdefault(base, name)
            if home != name:
                yield f"It shares these with {link(f'`{home}`')}: {code_list(members)}."
                continue
            yield "**Methods and properties**" if base is cls else self.docstring(base, name)
            yield "\n".join(self.member(base, member, name) for member in members)

    def member(self, cls: type, name: str, home: str) -> str:
        member = getattr(cls, name)
        title = name if isinstance(member, property) else f"{name}({', '.join(parameters(member))})"
        if isinstance(vars(cls)[name], classmethod):
            title = f"{cls.__name__}.{title}"
        text = self.docstring(member, home)
        return f"- `{title}`: {indent(text, '  ').lstrip()}" if text else f"- `{title}`"

    def docstring(self, member: object, home: str) -> str:
        """As Markdown, where each NumPy-style section becomes a list."""
        summary, *sections = SECTION_HEADING.split(inspect.cleandoc(member.__doc__ or ""))
        paragraphs = [summary.strip()]
        for title, body in zip(sections[::2], sections[1::2], strict=True):
            paragraphs += [f"**{title}**", self.section(body.strip(), home)]
        return "\n\n".join(paragraphs)

    def section(self, body: str, home: str) -> str:
        items = []
        repeated: dict[str, list[str]] = {}
        for entry in re.split(r"\n(?=\S)", body):
            heading, _, description = entry.partition("\n")
            name, _, kind = heading.partition(" : ")
            item = f"- `{name}`: {' '.join((description or kind).split())}"
            first_home = self.parameter_homes.setdefault(item, home)
            if first_home == home:
                items.append(item)
            else:
                repeated.setdefault(first_home, []).append(name)
        for first_home, names in repeated.items():
            items.append(f"- As for {link(f'`{first_home}`')}: {code_list(names)}.")
        return "\n".join(items)


def public_members(cls: type) -> list[str]:
    """The methods and properties that one of our own classes defines, without scikit-learn's additions."""
    names = []
    for name, member in vars(cls).items():
        function = member.fget if isinstance(member, property) else member
        if isinstance(member, classmethod):
            function = member.__func__
        if name.startswith("_") or not inspect.isfunction(function):
            continue
        if function.__module__.startswith("polylogit") and not hasattr(function, "__isabstractmethod__"):
            names.append(name)
    return names


def parameters(function: Callable[..., Any]) -> list[str]:
    """With their defaults. Annotations are left out, since many name internal types."""
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(plain))[1:-1].split(", ")


def signature_block(name: str, parameters: list[str]) -> str:
    call = f"{name}({', '.join(parameters)})"
    return "\n".join(["```text", fill(call, MAX_SIGNATURE_WIDTH, subsequent_indent="    "), "```"])


def code_list(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def link(heading: str) -> str:
    """To a heading of the same page."""
    anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def table_row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def page(title: str, *paragraphs: str) -> str:
    return "\n\n".join([f"# {title}", NOTICE, *filter(None, paragraphs)]) + "\n"


PAGES = {REFERENCE / "commands.md": commands_page, REFERENCE / "python.md": python_page}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write(), encoding="utf-8")
