"""How large a reply will be, before it is made. The server refuses by this, and `Client` splits by it."""

from collections.abc import Sequence

import orjson

from polylogit.runtime.predict_options import PredictOptions
from polylogit.schema.fields import TextField
from polylogit.schema.indexed import IndexedSchema
from polylogit.schema.labels import Classes
from polylogit.schema.schema import Schema

# The bytes of one probability, as a float32 and as digits such as `0.0063891048,`.
BINARY_PROBABILITY = 4
TEXT_PROBABILITY = 13
# A smaller reply fits in its connection's own buffers, and takes none of the buffer budget.
LARGE_REPLY_BYTES = 64 << 10

# The bytes of JSON around the labels and names in these objects.
_TOP_ENTRY = len('{"label":,"probability":0.0063891048},')
_EXPLANATION = len('{"label":,"against":,"baseline":,"contributions":[],"rest":},') + 2 * 19
_CONTRIBUTION = len('{"feature":"","value":,"cell":},') + 19 + 12

_USUAL_WORDS = 50  # the assumed length of a text


def json_probability_bytes(options: PredictOptions) -> int:
    """Return the size of a probability in a JSON reply from /predict, which has none if it has `top`."""
    return 0 if options.top_k else TEXT_PROBABILITY


class ReplySize:
    """An estimate for the rows of one model. Sets and texts are taken to be of a usual length."""

    def __init__(self, classes: Classes, schema: Schema, pairs: Sequence[str]) -> None:
        self.classes = len(classes)
        self._label = len(orjson.dumps(classes)) // len(classes)
        names = [*schema.names, *pairs]
        self._name = len(orjson.dumps(names)) // len(names)
        self._features = _features_in_a_row(schema) + len(pairs)

    def listed(self, options: PredictOptions) -> int:
        """Return how many objects a row lists beside its probabilities."""
        return self._top(options) + self.contributions(options)

    def row_bytes(self, options: PredictOptions, probability_bytes: int) -> int:
        """Return the bytes that one row adds to a reply."""
        size = self.classes * probability_bytes + self._label
        size += self._top(options) * (_TOP_ENTRY + self._label)
        if options.coverage is not None:
            size += 2 * self._label
        if options.abstain is not None:
            size += len("false,")
        if contributions := self.contributions(options):
            size += _EXPLANATION + 2 * self._label + contributions * (_CONTRIBUTION + self._name)
        return size

    def _top(self, options: PredictOptions) -> int:
        return min(options.top_k or 0, self.classes)

    def contributions(self, options: PredictOptions) -> int:
        """Return how many contributions a row's explanation lists."""
        return min(options.contributions, self._features)


def _features_in_a_row(schema: Schema) -> int:
    if isinstance(schema, IndexedSchema):
        return schema.row_width or _USUAL_WORDS  # a client is not told the width
    if schema.picture:
        return schema.picture.size
    return sum(_USUAL_WORDS if isinstance(field, TextField) else 1 for field in schema.used)
