"""The options of training, each declared once with its type, default and help.

The keywords and docstring of `train`, the parameters of `TableClassifier` and the flags of `polylogit train`
are all derived from these records.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from polylogit.data.declared_options import (
    COLUMNS,
    DECISIONS,
    FIT,
    GENERAL,
    LARGE_DATA,
    VALIDATION,
    Col,
    Cols,
    Help,
)
from polylogit.data.file_options import CellOptions, LabelledDataOptions


def _columns(text: str) -> Help:
    return Help(COLUMNS, "COL", text, repeatable=True)


# scikit-learn sets an estimator's parameters, compares estimators by identity and prints them itself.
@dataclass(kw_only=True, eq=False, repr=False)
class ModelOptions(CellOptions):
    """The options that shape the model. They are the parameters of `TableClassifier`."""

    positive: Annotated[
        str | float | None,
        Help(
            DECISIONS,
            "CLASS",
            "Of two classes, the one to detect. It becomes the second class, to which --threshold applies.",
        ),
    ] = None
    threshold: Annotated[
        float | None,
        Help(
            DECISIONS,
            "T",
            "Of two classes, predict the second when its probability is at least this. "
            "By default, the likeliest class wins.",
        ),
    ] = None
    cost: Annotated[
        Mapping[Any, float] | None,
        Help(
            DECISIONS,
            "CLASS=NUMBER",
            "What it costs to miss a row of a class, where missing any other costs 1. The model then "
            "predicts the label of the lowest expected cost. The probabilities do not change.",
            repeatable=True,
            python='Give a dict, such as {"bad": 10}.',
        ),
    ] = None
    reference: Annotated[
        str | float | None,
        Help(DECISIONS, "CLASS", "The class that coefficients are shown against. It changes no probability."),
    ] = None

    features: Annotated[
        Cols, _columns("Learn only from the columns named here. By default, all are used.")
    ] = None
    drop: Annotated[Cols, _columns("Leave a column out of the model.")] = None
    numeric: Annotated[Cols, _columns("Read a column as numbers, whatever its cells suggest.")] = None
    categorical: Annotated[Cols, _columns("Read a column as categories, whatever its cells suggest.")] = None
    text: Annotated[Cols, _columns("Read a column as free text, whatever its cells suggest.")] = None
    increasing: Annotated[
        Cols, _columns("Of two classes, the probability of the second must never fall as this column rises.")
    ] = None
    decreasing: Annotated[
        Cols, _columns("Of two classes, the probability of the second must never rise as this column rises.")
    ] = None
    weight: Annotated[
        Col | None,
        Help(COLUMNS, "COL", "A column of row weights. A weight of 3 counts as three rows, and 0 as none."),
    ] = None
    base: Annotated[
        Mapping[str, object] | None,
        Help(
            COLUMNS,
            "COL=VALUE",
            "The level of a categorical column that its other levels are compared with. "
            "With --alpha 0, the default is the commonest level.",
            repeatable=True,
            python='Give a dict, such as {"island": "Dream"}.',
        ),
    ] = None

    terms: Annotated[
        Literal["linear", "curves", "auto"] | None,
        Help(
            FIT,
            "linear|curves|auto",
            "Which terms the model may have. linear has one weight for each number, level or word. curves "
            "lets a number's effect bend. auto also adds interactions of two columns, and subwords. A table "
            "gets auto, unless an option such as --alpha, --l1-ratio or --base asks for a linear model.",
        ),
    ] = None
    encoder: Annotated[
        str | os.PathLike[str] | None,
        Help(
            FIT,
            "NAME_OR_FOLDER",
            "A pretrained ONNX encoder for the texts or the pictures: a folder, or a Hugging Face name such "
            "as Xenova/all-MiniLM-L6-v2. It is stored in the model file.",
        ),
    ] = None
    device: Annotated[
        Literal["cpu", "cuda", "auto"],
        Help(FIT, "cpu|cuda|auto", "Where the pretrained encoder runs. The default is the CPU."),
    ] = "cpu"
    alpha: Annotated[
        float | Literal["auto"],
        Help(
            FIT,
            "auto|NUMBER",
            "The strength of the penalty on the weights. The default, auto, chooses it by the log loss on "
            "held-out rows. 0 fits by maximum likelihood, and gives standard errors.",
        ),
    ] = "auto"
    l1_ratio: Annotated[
        float,
        Help(FIT, "R", "The share of the penalty that is L1, from 0 (ridge, the default) to 1 (lasso)."),
    ] = 0.0
    intercept: Annotated[bool, Help(FIT, "", "A model has an intercept, unless --no-intercept is given.")] = (
        True
    )
    standardize: Annotated[
        bool,
        Help(
            FIT,
            "",
            "The penalty applies to standardised columns. With --no-standardize, it applies to the weights "
            "in the columns' own units.",
        ),
    ] = True
    class_weight: Annotated[
        Literal["balanced"] | None,
        Help(FIT, "balanced", "With balanced, every class gets the same total weight in the fit."),
    ] = None
    solver: Annotated[
        str,
        Help(
            FIT, "auto|gradient", "auto is the default. gradient is plain gradient ascent, a slow reference."
        ),
    ] = "auto"

    folds: Annotated[
        int | None,
        Help(
            VALIDATION,
            "N",
            "The number of cross-validation folds, or 0 for no validation. "
            "The default is 5, or a single split of large data.",
        ),
    ] = None
    group: Annotated[
        Col | None,
        Help(
            VALIDATION,
            "COL",
            "Keep the rows that share a value of this column, such as a customer, in one fold.",
        ),
    ] = None
    time: Annotated[
        Col | None,
        Help(
            VALIDATION, "COL", "Validate on the latest fifth of the rows, by this column of dates or numbers."
        ),
    ] = None
    seed: Annotated[
        int,
        Help(
            VALIDATION,
            "N",
            "The seed that assigns rows to folds. The same data and seed give the same model.",
        ),
    ] = 0

    memory_limit: Annotated[
        int | str | None,
        Help(
            LARGE_DATA,
            "SIZE",
            "The memory to stay within, such as 4GB. Rows that do not fit are kept on disk. "
            "The default is three quarters of the machine's memory.",
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        Help(
            LARGE_DATA,
            "ADDRESS",
            "Work on the Dask cluster at this address. The word local starts one on this machine.",
        ),
    ] = None


@dataclass(eq=False, repr=False)
class TrainOptions(ModelOptions, LabelledDataOptions):
    """All the arguments of `train`."""

    label: Annotated[
        Any,
        Help(
            GENERAL,
            "COL",
            "The column to predict; -1 is the last. LIBSVM files and folders of examples need none.",
            python="It may also be the labels themselves, as in `train(X, y)`. They match by position.",
        ),
    ] = None
    _: KW_ONLY
    report: Annotated[
        str | os.PathLike[str] | None,
        Help(
            GENERAL, "FILE.html", "Also write a report of the model's quality and effects, as one HTML file."
        ),
    ] = None
    progress: Annotated[
        Callable[[str], None] | None,
        Help(GENERAL, "", "A function, such as `print`, that is told each stage in words.", is_flag=False),
    ] = None
    test: Annotated[
        Any,
        Help(
            VALIDATION,
            "DATA",
            "Also score the finished model on these rows. They have no part in any choice.",
            repeatable=True,
        ),
    ] = None
    test_labels: Annotated[
        Any, Help(VALIDATION, "FILE", "The labels of the --test rows, if they are in a second file.")
    ] = None
