"""Every warning fails a test. These let a test allow the particular ones that its data is meant to cause."""

import warnings
from contextlib import contextmanager

import pytest

# Python filters warnings by their text, so this has a pattern for each code.
MESSAGES = {
    "alpha_guessed": "Alpha is a guess",
    "class_never_predicted": "The model never predicts",
    "dropped_constraint": "The served model is (in|de)creasing",
    "extra_keys": "Keys that the served model did without",
    "label_leak": "The label follows from one column",
    "labels_no_better": "The labels are no better",
    "over_memory_limit": "Memory peaked",
    "model_no_better": "The model is no better",
    "no_known_word": ".*the text has no word that the model knows",
    "no_standard_errors": "There are no standard errors",
    "out_of_range": ".*is far outside training's range",
    "placeholder_date": ".*lies far from all the other dates",
    "retried_rows": "Retries of labelled rows",
    "separated_classes": "The classes are separated",
    "torn_line": ".*is cut short",
    "unlabelled_rows": ".* no label, and so no part in training",
    "unseen_category": ".*was not seen in training",
    "unsent_columns": "Some logged rows came without",
    "unusual_first_row": ".*is unlike the rows below it",
}


def allows(*codes):
    """Mark a test as allowing these warnings."""
    return pytest.mark.filterwarnings(*(f"ignore:{MESSAGES[code]}" for code in codes))


@contextmanager
def allowing(*codes):
    """Allow these warnings in a block, as a fixture that several tests share must."""
    with warnings.catch_warnings():
        for code in codes:
            warnings.filterwarnings("ignore", MESSAGES[code])
        yield
