"""Whether curves would help a linear model, from one look at its errors on a sample of the rows."""

from polylogit.artifact.metadata import Metadata
from polylogit.errors import quoted
from polylogit.metrics.effective import effective_rows, norm
from polylogit.metrics.scores import Scores
from polylogit.rows.local import one_blas_thread
from polylogit.table import Array
from polylogit.training.encoding import Encoding, Labelled
from polylogit.training.survey import Survey
from polylogit.training.terms.candidates import Errors, Proposer
from polylogit.training.terms.cells import Cells
from polylogit.training.terms.knots import cut_columns
from polylogit.transforms.numbers import Date, Numeric

MAX_COLUMNS = 64  # of more, an even selection is looked at
MIN_EVIDENCE = 8  # which noise does not reach in any of that many columns
MIN_SHARE = 0.02  # of the log loss


def curves_hint(
    metadata: Metadata, encoding: Encoding, survey: Survey, rows: Labelled, probabilities: Array
) -> list[str]:
    """A note for the summary, or none."""
    columns = [each for each in metadata.columns if isinstance(each, Numeric | Date) and not each.ignored]
    columns = [each for each in columns if not each.sign]  # a bend that would help may be a forbidden one
    columns = columns[:: 1 + (len(columns) - 1) // MAX_COLUMNS or 1]
    cuts = cut_columns(columns, survey.columns, encoding.encoder.schema, rows.inputs)
    proposer = Proposer({column.name: column for column in columns}, encoding.encoder, cuts)
    size = effective_rows(rows.weights.sum(), norm(rows.weights))
    errors = Errors.of(probabilities, rows.y, rows.weights, size)
    with one_blas_thread():
        cells = Cells.of(proposer.columns, encoding.encoder.schema, rows.inputs)
        found = proposer.candidates("curve", proposer.curves(), cells, errors)
        clear = {each.grid.title: each.gain for each in found if each.gain > MIN_EVIDENCE}
    loss = Scores.of(probabilities, rows.y, rows.weight).log_loss * size
    if not clear or sum(clear.values()) < MIN_SHARE * loss:
        return []
    best = max(clear, key=clear.__getitem__)
    return [f"Curves would likely help, above all for {quoted(best)}. Try --terms auto."]
