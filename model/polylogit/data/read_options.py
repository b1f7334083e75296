"""What a user can say about how a file is to be read."""

import codecs
from dataclasses import dataclass, field, fields, replace
from typing import Any

from polylogit.data.file_options import FileOptions, LabelledDataOptions
from polylogit.errors import Option, PolylogitError, quoted
from polylogit.schema.schema import SavedReadOptions
from polylogit.values.dates import is_date_format


@dataclass(kw_only=True)
class ReadOptions(FileOptions):
    """The checked options of one input. None leaves an option to be worked out from the file."""

    on: str | int | None = None  # the column that joins a second file's labels to the rows
    model: str | None = None  # whose rows are read, from a prediction log of several
    # The delimiter of a model's training file, if that was read with --no-quotes. Files like it are too.
    unquoted: str | None = field(default=None, metadata={"is_flag": False})

    @classmethod
    def flags(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.metadata.get("is_flag", True)]

    @classmethod
    def of(cls, options: LabelledDataOptions) -> "ReadOptions":
        """Pick out and check the options for reading, of all those that `train` or `evaluate` got."""
        return cls(**{name: getattr(options, name) for name in cls.flags()})

    def to_save(self, delimiter: str | None) -> SavedReadOptions:
        """Return what a model keeps of these options, after training on a file with this delimiter."""
        saved = SavedReadOptions()
        if self.missing is not None:
            saved["missing"] = list(self.missing)
        if self.date_format is not None:
            saved["date_format"] = self.date_format
        if self.quotes:
            saved["quotes"] = True
        elif self.quotes is not None and delimiter is not None:
            saved["unquoted"] = delimiter
        return saved

    def check_join(self, has_labels: bool) -> None:
        """Refuse `on` without labels to join."""
        if self.on is not None and not has_labels:
            problem = ", the labels to join to the rows."
            raise PolylogitError(Option("on"), " needs ", Option("labels"), problem, code="missing_option")

    def inheriting(self, saved: SavedReadOptions) -> "ReadOptions":
        """Return these options, with those that are not set taken from a model's."""
        unset: dict[str, Any] = {name: kept for name, kept in saved.items() if getattr(self, name) is None}
        return replace(self, **unset)

    def __post_init__(self) -> None:
        if self.missing is not None:
            given = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
            self.missing = tuple(dict.fromkeys(str(word).strip() for word in given))
        if self.date_format is not None and not is_date_format(str(self.date_format)):
            raise PolylogitError(
                Option("date_format"),
                f" is a strptime pattern with a year, such as %d.%m.%y or %Y%m%d, "
                f"not {quoted(self.date_format)}.",
            )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise PolylogitError(
                Option("encoding", self.encoding), " is not a text encoding. Try cp1252, latin-1 or utf-16."
            ) from None
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise PolylogitError(
                Option("delimiter"), f" is one character, tab or space, not {quoted(self.delimiter)}."
            )
        if self.skip_rows is not None and self.skip_rows < 0:
            raise PolylogitError(Option("skip_rows"), f" is 0 or more, not {self.skip_rows}.")
        if self.decimal not in (None, ".", ","):
            raise PolylogitError(Option("decimal"), f" is '.' or ',', not {quoted(self.decimal)}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise PolylogitError(Option("date_order"), f" is dmy or mdy, not {quoted(self.date_order)}.")

    @property
    def separator(self) -> str | None:
        """The character that `delimiter` names."""
        return {"tab": "\t", r"\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)

    @property
    def codec(self) -> str:
        """The encoding to open text with. UTF-8 may start with a byte-order mark."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name
