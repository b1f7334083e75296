"""Decides what each column of the input is for: the label, a weight, a feature or nothing."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polylogit.data.column_formats import WantedKind
from polylogit.data.declared_options import Cols
from polylogit.data.formats.examples import TEXT
from polylogit.data.source import Source
from polylogit.errors import DataError, MessagePart, Option, PolylogitError, RowError, listed, quoted
from polylogit.schema.fields import Field
from polylogit.schema.names import as_list, find_column, is_collection
from polylogit.schema.picture_field import IMAGE
from polylogit.values.dates import days
from polylogit.values.table import Array, Strings, Table

_SINGLE_COLUMN_OPTIONS = ("label", "weight", "group", "time")
_KINDS = ("numeric", "categorical", "text")
_READ_AS: dict[str, WantedKind] = {
    "label": "label",
    "weight": "number",
    "group": "verbatim",
    "time": "time",
    "numeric": "number",
    "categorical": "string",
    "text": "string",
    # Kinds that only a served model's schema gives
    "date": "date",
    "vector": "vector",
    "picture": "picture",
    "string": "string",
}


@dataclass(frozen=True)
class Roles:
    label: str
    weight: str | None
    group: str | None
    time: str | None
    features: list[str]  # the model's columns, in order
    layout: list[str]  # the columns of a row that has its label and no header
    chosen: Mapping[str, str]  # by column, the option that named it, or else its kind in the served model
    strings: Collection[str] = ()  # columns that the input declares to hold no numbers or dates
    # From a prediction log: the served model's fields, but for those that an option gives another use.
    inherited: Mapping[str, Field] = field(default_factory=dict)
    labels_as_written: bool = False  # whether labels that are spelled almost alike stay apart
    requested: Sequence[str] = ()  # the columns that `features` named, if it was given

    @classmethod
    def of(cls, source: Source, options: Mapping[str, Cols], only: Cols = None) -> "Roles":
        """`options` holds the columns given for label, weight, group, time, drop and each kind.

        `only` holds those given for features, which drops every column that has no other use.
        """
        chosen: dict[str, str] = {}
        labels_as_written = False
        if options["label"] is None:
            chosen[_own_label(source)] = "label"
        for option, given in options.items():
            for name in find_columns(option, given, source.names):
                if option == "categorical" and chosen.get(name) == "label":
                    labels_as_written = True
                elif chosen.setdefault(name, option) != option:
                    raise PolylogitError(*given_twice(name, chosen[name], option))
        if source.key is not None and chosen.get(source.key) in _KINDS:
            raise PolylogitError(*given_twice(source.key, "on", chosen[source.key]))
        requested = _requested(source, only, chosen)
        # An index, or a log's own field, is a column only where an option names it.
        unused_index = set(source.index).difference(chosen, requested)
        columns = [name for name in source.names if name not in unused_index]
        if requested:
            chosen |= dict.fromkeys(sorted(set(columns).difference(chosen, requested)), "drop")
        if source.key is not None and source.key not in unused_index:
            chosen.setdefault(source.key, "on")
        for name, kind in _declared_kinds(source).items():
            if name not in unused_index:
                chosen.setdefault(name, kind)
        column = {option: name for name, option in chosen.items()}
        if source.label not in (None, column["label"]):
            raise PolylogitError(
                "This input has its own labels, so leave out ", Option("label", column["label"]), "."
            )
        kinds = [None, *_KINDS]
        if source.logged and source.key in source.logged.in_lists:
            kinds.append("on")  # it is ignored, but keeps its position, so the same lists can be sent
        features = [name for name in columns if chosen.get(name) in kinds]
        _check_features(source, features, chosen)
        inherited = _inherited(source, chosen)
        for name, served in inherited.items():
            chosen.setdefault(name, served.kind)
        return cls(
            label=column["label"],
            weight=column.get("weight"),
            group=column.get("group"),
            time=column.get("time"),
            features=features,
            layout=_served_layout(source, features, column["label"]) or columns,
            chosen=chosen,
            strings=frozenset(source.first.strings) - chosen.keys(),
            inherited=inherited,
            labels_as_written=labels_as_written,
            requested=requested,
        )

    @property
    def wanted(self) -> dict[str, WantedKind | None]:
        """How to read each column that is used. None leaves it to the cells."""
        named = [name for name, option in self.chosen.items() if option not in ("drop", "on")]
        options = dict.fromkeys(self.strings, "categorical") | dict(self.chosen)
        wanted = {name: _READ_AS.get(options.get(name, "")) for name in self.features + named}
        for name in filter(self.is_placeholder, self.inherited):
            wanted[name] = "verbatim"
        return wanted

    def is_placeholder(self, name: str) -> bool:
        """Whether a served model's column is ignored or is the key, so its cells may hold anything."""
        if name not in self.inherited:
            return False
        return bool(self.inherited[name].ignored) or self.chosen[name] == "on"

    def by_option(self) -> dict[str, list[str]]:
        """Return the columns that each option named."""
        columns: dict[str, list[str]] = {}
        for name, option in self.chosen.items():
            if option == "on" or name not in self.inherited:
                columns.setdefault(option, []).append(name)
        if self.requested:
            columns.pop("drop", None)
            columns["features"] = list(self.requested)
        return columns

    def labels(self, table: Table) -> Strings:
        labels = table.columns[self.label]
        assert isinstance(labels, Strings)
        return labels

    def weights(self, table: Table) -> Array | None:
        return None if self.weight is None else np.asarray(table.columns[self.weight], np.float64)

    def training_rows(self, table: Table) -> Table:
        """Return the rows that training sees: those with a label, and a weight above 0."""
        table = table.where(self.labels(table).codes >= 0)
        if (weights := self.weights(table)) is None:
            return table
        with table.origin.locating():
            if not (weights >= 0).all():
                row = int(np.argmin(weights >= 0))
                found = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
                raise RowError(row, self.weight, f"a weight must be 0 or more, and this one is {found}.")
        return table.where(weights > 0)

    def groups(self, table: Table) -> Array | None:
        """Return a hash of each row's group, the same in every process. Rows with no group form one group."""
        if self.group is None:
            return None
        groups = table.columns[self.group]
        assert isinstance(groups, Strings)
        digests = (hashlib.blake2b(name.encode(), digest_size=8).digest() for name in [*groups.levels, ""])
        return np.frombuffer(b"".join(digests), "<u8")[groups.codes]

    def times(self, table: Table) -> Array | None:
        if self.time is None:
            return None
        times = table.columns[self.time]
        if not isinstance(times, np.ndarray) or times.ndim != 1:
            raise DataError(
                Option("time"), f" needs a column of dates or numbers, and {quoted(self.time)} is neither."
            )
        return days(times) if times.dtype.kind == "M" else times.astype(np.float64)


def find_columns(option: str, given: Any, names: Sequence[str]) -> list[str]:
    """Return the columns that an option names: none, one, or several if it is repeatable."""
    if option in _SINGLE_COLUMN_OPTIONS and given is not None:
        given = [given]
    return [find_column(each, names, Option(option)) for each in as_list(given)]


def copies_of_labels(frame: Any, labels: Any) -> list[str]:
    """Return the column that a series of labels was taken from, if the frame still has it.

    It has the series' name, and its values repeat and fix the labels, as after `frame["y"] == "yes"`.
    """
    name = getattr(labels, "name", None) if is_collection(labels) else None
    if not isinstance(name, str | int) or list(getattr(frame, "columns", ())).count(name) != 1:
        return []
    pairs = set(zip(map(str, frame[name]), map(str, labels), strict=False))
    values = {value for value, _ in pairs}
    is_copy = len(pairs) == len(values) and 2 * len(values) <= len(labels)
    return [str(name)] if is_copy else []


def _own_label(source: Source) -> str:
    """Return the label column of an input that brings its own, such as a LIBSVM file."""
    if source.label is not None:
        return source.label
    if source.first.examples:
        raise DataError(
            f"The pictures in {source.first.origin} have no classes. Put them in a folder for "
            "each class, and give the folder that holds those.",
            code="no_labels",
        )
    raise PolylogitError(
        "Name the column to predict with ",
        Option("label"),
        ", or a file of labels with ",
        Option("labels"),
        f". The columns are: {listed(source.names)}.",
    )


def _declared_kinds(source: Source) -> dict[str, str]:
    """Return the kinds that the input itself gives its columns."""
    kinds = dict.fromkeys(source.first.categorical, "categorical")
    if source.first.examples == "texts":
        kinds[TEXT] = "text"
    if source.logged:
        kinds |= dict.fromkeys(source.logged.numeric, "numeric")
    return kinds


def _check_features(source: Source, features: list[str], chosen: Mapping[str, str]) -> None:
    if not features:
        raise DataError(
            f"There is no column to learn from beside {listed(chosen)}. "
            "If the file has more columns, name what separates them with ",
            Option("delimiter"),
            ".",
            code="no_features",
        )
    if source.first.examples == "pictures" and (features != [IMAGE] or IMAGE in chosen):
        raise PolylogitError(
            "A model of pictures has no other column. Leave out the options that choose columns.",
            code="conflicting_options",
        )


def _requested(source: Source, only: Cols, chosen: Mapping[str, str]) -> list[str]:
    """Return the columns that `features` names, checked against the uses that other options give them."""
    if only is None:
        return []
    if source.first.label is not None and not source.first.is_table and not source.first.examples:
        raise PolylogitError(
            Option("features"),
            " chooses among columns, and the indices of LIBSVM rows are all one. "
            "Save the file with only the indices that you want.",
            code="conflicting_options",
        )
    requested = dict.fromkeys(find_columns("features", only, source.names))
    for name in requested:
        option = "on" if name == source.key else chosen.get(name)
        if option not in (None, "time", *_KINDS):
            raise PolylogitError(*given_twice(name, str(option), "features"))
    if all(chosen.get(name) == "time" for name in requested):
        problem: list[MessagePart] = [" must name a column to learn from"]
        if requested:
            problem += [", other than that of ", Option("time")]
        raise PolylogitError(
            Option("features"), *problem, ". Leave it out to use every column.", code="no_features"
        )
    for name, option in chosen.items():
        if option in _KINDS and name not in requested:
            raise PolylogitError(
                f"Column {quoted(name)} is given for ",
                Option(option),
                " and not for ",
                Option("features"),
                ". Name it in both, or in neither.",
                code="conflicting_options",
                column=name,
            )
    return list(requested)


def _inherited(source: Source, chosen: Mapping[str, str]) -> dict[str, Field]:
    """Return the fields of a prediction log's served model that no option gives another use."""
    if source.served is None:
        return {}
    inherited = {}
    for served in source.served.fields:
        option = chosen.get(served.name)
        if option in (None, "on") or (option == served.kind and not served.ignored):
            inherited[served.name] = served
    return inherited


def _served_layout(source: Source, features: list[str], label: str) -> list[str]:
    """Return the layout of the served model's training file, if the new model has the same columns."""
    served = source.served
    if served is None or served.names != features or served.label not in served.training.columns:
        return []
    layout = [label if name == served.label else name for name in served.training.columns]
    return layout if layout.count(label) == 1 else []


def given_twice(name: str, first: str, second: str) -> list[MessagePart]:
    return [f"Column {quoted(name)} is given for ", Option(first), " and ", Option(second), ". Choose one."]
