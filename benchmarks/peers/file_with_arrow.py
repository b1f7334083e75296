"""A CSV of adult's rows through Arrow's reader, the pipeline and Arrow's writer. Arguments: MODEL IN OUT."""

import os
import sys

import numpy as np
import pyarrow as pa
from adult_pipeline import CATEGORIES, MISSING, NUMBERS, Pipeline
from pyarrow import csv

SCHEMA = pa.schema({"label": pa.string(), "p_<=50K": pa.float32(), "p_>50K": pa.float32()})


def strings(column):
    """Each level becomes a Python string once, and not once for each cell."""
    levels = column.dictionary.to_numpy(zero_copy_only=False)
    levels[levels == "?"] = MISSING
    return levels[column.indices.to_numpy()]


def predict(batch):
    numbers = np.column_stack([batch[name].to_numpy() for name in NUMBERS])
    categories = np.column_stack([strings(batch[name]) for name in CATEGORIES])
    labels, probabilities = pipeline.predict(numbers, categories)
    return pa.record_batch([labels, *probabilities.T], schema=SCHEMA)


model, source, destination = sys.argv[1:]
pipeline = Pipeline(model, threads=len(os.sched_getaffinity(0)))
types = dict.fromkeys(NUMBERS, pa.float32())
types |= dict.fromkeys(CATEGORIES, pa.dictionary(pa.int32(), pa.string()))
options = csv.ConvertOptions(column_types=types, include_columns=list(types))
with csv.open_csv(source, convert_options=options) as reader, csv.CSVWriter(destination, SCHEMA) as writer:
    for batch in reader:
        writer.write(predict(batch))
