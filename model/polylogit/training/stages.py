"""The stages of training, in the order in which `polylogit.api.trainer` runs them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from polylogit.artifact.bundled_encoder import with_encoder
from polylogit.artifact.embedder import PictureEmbedder, TextEmbedder
from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.artifact.serialization import serialize_model
from polylogit.artifact.training_info import (
    AlphaScore,
    Provenance,
    TrainingMetrics,
    TrainingSettings,
    record_warnings,
)
from polylogit.data.column_formats import ColumnFormat, choose_formats
from polylogit.data.parsing import read_table
from polylogit.errors import DataError, Option, PolylogitWarning, listed
from polylogit.fit.chunk import Chunk
from polylogit.fit.fitting import Fit, fit_rows
from polylogit.rows import Backend, Rows
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import check_rule, costs_of
from polylogit.schema.labels import Classes, ClassFinder, Label
from polylogit.schema.picture_field import IMAGE
from polylogit.scoring.segmenting import plan_segments
from polylogit.system.machine import cpu_count
from polylogit.training.by_columns import segment_cells, with_segment_reader
from polylogit.training.chunker import Chunker, LabelledBatch, length_by_key, split_for_cores, text_terms
from polylogit.training.classes import choose_classes
from polylogit.training.column_choice import ColumnChooser
from polylogit.training.column_stats import table_stats
from polylogit.training.constraints import check_classes
from polylogit.training.data_warnings import data_warnings, leak_warnings, log_warnings
from polylogit.training.deduplication import DistinctRows, joined_columns
from polylogit.training.duplicates import RepeatSample
from polylogit.training.fit_metadata import describe_fit
from polylogit.training.held_out import HeldOutStats, count_predicted
from polylogit.training.importance import rank_features
from polylogit.training.input_profile import DriftBaseline, drift_baseline, ranges_of
from polylogit.training.job import ModelSpec, TrainingJob, default_terms, place_time
from polylogit.training.latest import SHARES_MOVE, LatestScores, moved_share
from polylogit.training.picture_decoding import (
    ENCODER_HINT,
    choose_size,
    decode_tables,
    may_be_photographs,
    with_brightness,
)
from polylogit.training.short_texts import TextChooser
from polylogit.training.terms.candidate_fit import fit_candidate
from polylogit.training.terms.choice import MAX_CLASSES, TermChooser, curves_hint
from polylogit.training.text_embedding import RowProgress, embed_tables, truncation_warnings
from polylogit.training.trends import limit_dates
from polylogit.transforms.picture_columns import Picture
from polylogit.values.table import Table

# The rows on which the exported graph is checked and leaks are sought: fewer as they get wider.
MIN_SAMPLE_ROWS = 200
MAX_SAMPLE_ROWS = 5_000
SAMPLE_CELLS = 4_000_000
PIECE_ROWS = 16_384


@dataclass(frozen=True)
class InputProfile:
    """What the inputs themselves show, before any fit."""

    sample: LabelledBatch
    encoded: Chunk  # the same rows
    baseline: DriftBaseline | None
    warnings: list[PolylogitWarning]


def read(job: TrainingJob, backend: Backend) -> tuple[Rows[Table], dict[str, ColumnFormat]]:
    """Read the input as tables. One pass decides each column's format, and the next parses it."""
    wanted = job.roles.wanted
    job.source.refuse_uncomputed(wanted)
    raw = job.source.rows(backend).persist(lambda done: job.progress(f"reading: {done}"))
    formats = choose_formats(raw, job.source, wanted)
    fields = {name: each.field for name, each in formats.items()}
    inferred = {name for name, kind in wanted.items() if kind is None}
    parse = partial(read_table, fields, inferred)
    tables = raw.map(with_segment_reader(parse, job.by, job.source, raw, formats))
    return tables.persist(lambda done: job.progress(f"parsing: {done}")), formats


def resolve_defaults(
    job: TrainingJob, tables: Rows[Table], formats: Mapping[str, ColumnFormat]
) -> TrainingJob:
    """Return the job with the choices that its options leave to the rows."""
    terms = job.settings.terms
    notes: list[str] = []
    if job.options.terms is None:
        terms, notes = default_terms(job.source, job.roles, job.settings, bool(job.bases), tables)
    roles, time_notes = place_time(job.source, job.roles, formats, terms)
    return replace(job, roles=roles, settings=replace(job.settings, terms=terms), notes=notes + time_notes)


def decode(
    job: TrainingJob, tables: Rows[Table], formats: dict[str, ColumnFormat]
) -> tuple[Rows[Table], dict[str, ColumnFormat]]:
    """Decode a folder's pictures, which consumes the old tables. Any other input passes through."""
    if job.source.first.examples != "pictures":
        return tables, formats
    # A fault in the classes should not wait for the pictures.
    labels = tables.reduce(partial(table_stats, replace(job.roles, features=[])))
    costs_of(choose_classes(labels, job.source, job.roles, job.options.positive), job.options.cost)
    field = job.picture or choose_size(tables, job.roles)
    embedder = job.embedder if isinstance(job.embedder, PictureEmbedder) else None
    count = labels.rows + labels.unlabelled
    verb = "embedding" if embedder else "reading"
    row_progress = RowProgress(count, job.progress, f"{verb} {count:,} pictures")
    tables = decode_tables(tables, field, embedder, row_progress)
    return tables, {**formats, IMAGE: replace(formats[IMAGE], field=field)}


def specify(
    job: TrainingJob, tables: Rows[Table], formats: Mapping[str, ColumnFormat], provenance: Provenance
) -> ModelSpec:
    """Choose the classes, and how each column becomes features."""
    roles = job.roles
    source = job.source
    stats = tables.reduce(partial(table_stats, roles))
    if stats is None:
        raise DataError(f"There are no rows below the column names {listed(source.names)}.", code="no_rows")
    classes = choose_classes(stats, source, roles, job.options.positive)
    finder = ClassFinder(classes)
    costs = costs_of(classes, job.options.cost)
    check_rule(job.settings.threshold, costs, len(classes))
    check_classes(job.constraints, len(classes))
    reference = None
    if job.options.reference is not None:
        reference = classes[finder.require(job.options.reference, Option("reference"))]

    job.progress(f"encoding {stats.rows:,} rows")
    pretrained = job.embedder.pretrained if job.embedder else None
    distinct = DistinctRows(roles, stats, tables)
    chooser = ColumnChooser(
        roles=roles,
        formats=formats,
        date_format=source.options.date_format,
        stats=stats,
        distinct=distinct,
        classes=len(classes),
        intercept=job.settings.intercept,
        penalised=job.settings.alpha != 0,
        bases=job.bases,
        constraints=job.constraints,
        subwords=job.settings.terms == "auto" and not pretrained,
        embedding_size=pretrained.size if pretrained else None,
    )

    metadata = Metadata(
        classes=classes,
        columns=chooser.columns(),
        pretrained=pretrained,
        threshold=job.settings.threshold,
        costs=costs,
        label=roles.label,
        layout=roles.layout,
        header_rows=source.first.header_rows,
        stated=source.saved_options,
        image_shape=None if source.image_shape is None else list(source.image_shape),
        whole_files=True if source.first.examples == "texts" else None,
        settings=_recorded_settings(job, classes, reference),
        provenance=provenance,
    )
    chunker = Chunker(roles, metadata.featurizer(), finder)
    spec = ModelSpec(metadata, chunker, stats, distinct, formats)
    repeats = tables.reduce(chunker.repeats)
    assert repeats is not None
    spec = _with_copies(tables, spec, chooser, repeats)
    if job.settings.terms == "linear" or roles.group is not None:
        return spec
    return _with_joins(tables, spec, repeats)


def _recorded_settings(job: TrainingJob, classes: Classes, reference: Label | None) -> TrainingSettings:
    """Return the options that the model file records, apart from those of the fit."""
    settings = TrainingSettings(reference=reference, base=dict(job.bases), columns=job.roles.by_option())
    for name, option in job.constraints.items():
        settings["columns"].setdefault(option, []).append(name)
    if job.settings.alpha is None:
        settings["alpha"] = "auto"
    if job.settings.terms != "linear":
        settings["terms"] = job.settings.terms
    if job.options.positive is not None:
        settings["positive"] = classes[1]
    return settings


def _with_copies(
    tables: Rows[Table], spec: ModelSpec, chooser: ColumnChooser, repeats: RepeatSample
) -> ModelSpec:
    """If rows were copied, a row's copies are a group, and are one row in the choice of columns."""
    if not repeats.are_copies():
        return spec
    grouped = replace(spec.chunker, has_copies=True)
    if chooser.roles.group is None:  # the user's own groups already hold the copies of a row
        spec = replace(spec, chunker=grouped)
    if not chooser.penalised or not repeats.are_surely_copies():
        return spec
    distinct = DistinctRows.without_copies(tables, grouped, spec.stats)
    columns = replace(chooser, distinct=distinct).columns()
    return replace(spec, distinct=distinct).changed(columns=columns)


def _with_joins(tables: Rows[Table], spec: ModelSpec, repeats: RepeatSample) -> ModelSpec:
    joined = joined_columns(spec.chunker, tables, spec.stats, repeats)
    if not joined:
        return spec
    note = (
        f"Rows with the same {listed(joined, 4)} share their label, as after a join. They count as copies, "
        "so that the metrics hold for new ones."
    )
    return replace(spec, chunker=replace(spec.chunker, has_copies=True, joined=joined), notes=[note])


def segment(job: TrainingJob, tables: Rows[Table], spec: ModelSpec) -> ModelSpec:
    """Choose the segments of the `--by` columns from all the rows, since none are held out yet."""
    if not job.by.validated:
        return spec
    segmenters = plan_segments(tables.map(job.roles.training_rows).map(segment_cells))
    return replace(spec, chunker=replace(spec.chunker, segmenters=segmenters))


def split_tables(job: TrainingJob, tables: Rows[Table], spec: ModelSpec) -> tuple[Rows[Table], ModelSpec]:
    """Split the training rows into smaller tables, if the model may have curves, pairs or an encoder.

    Those features are far larger than a row's cells. Splitting consumes the old tables.
    """
    if job.settings.terms == "linear" and job.embedder is None:
        return tables, spec
    tables = tables.map(job.roles.training_rows).map(spec.chunker.with_one_unseen_level)
    tables = tables.persist(cut=_pieces)
    stats = replace(spec.stats, lengths=tables.reduce(length_by_key))
    return tables, replace(spec, stats=stats)


def _pieces(table: Table) -> list[Table]:
    return [table.piece(start, start + PIECE_ROWS) for start in range(0, len(table), PIECE_ROWS)]


def choose_texts(job: TrainingJob, tables: Rows[Table], spec: ModelSpec) -> ModelSpec:
    """Read short strings of many levels as text, where that does better. An encoder would embed them."""
    if job.settings.terms != "auto" or job.embedder:
        return spec
    chooser = TextChooser(
        tables, spec.metadata, spec.chunker, spec.stats, spec.distinct, job.settings, job.progress
    )
    columns = chooser.choose()
    if columns is spec.metadata.columns:
        return spec
    return spec.changed(columns=columns)


def embed(job: TrainingJob, tables: Rows[Table], spec: ModelSpec) -> tuple[Rows[Table], ModelSpec]:
    """Add a pretrained text encoder's vectors, which consumes the old tables. Otherwise they pass through."""
    if not isinstance(job.embedder, TextEmbedder):
        return tables, spec
    names = spec.chunker.featurizer.schema.texts
    rows = spec.stats.rows
    tables = embed_tables(tables, names, job.embedder, RowProgress(rows, job.progress))
    warnings = truncation_warnings(tables, names, job.embedder.pretrained.most_tokens, rows)
    return tables, replace(spec, warnings=warnings)


def choose_terms(job: TrainingJob, tables: Rows[Table], linear: ModelSpec) -> ModelSpec:
    """Add the curves and pairs that were asked for, if any help."""
    if job.settings.terms == "linear":
        return linear
    linear = linear.changed(columns=limit_dates(linear.metadata, linear.stats, linear.chunker, tables))
    chooser = TermChooser(tables, linear.metadata, linear.chunker, linear.stats, job.settings, job.progress)
    chosen, notes = chooser.choose()
    notes = [*linear.notes, *notes]
    if chosen is None:
        return replace(linear, notes=notes)
    return replace(linear.changed(grids=list(chosen.candidate.splines)), chosen=chosen, notes=notes)


def profile(job: TrainingJob, tables: Rows[Table], spec: ModelSpec) -> InputProfile:
    """Sample the rows, count the baseline for drift, and gather the warnings about the data."""
    chunker = spec.chunker
    columns = spec.metadata.columns
    size = SAMPLE_CELLS // max(chunker.featurizer.row_terms, 1)
    size = min(max(size, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    sample = chunker.sample(tables, spec.stats.lengths, size, job.settings.seed)
    warnings = [*job.source.warnings, *log_warnings(job.source, columns, job.roles.chosen), *spec.warnings]
    warnings += data_warnings(spec.stats, spec.metadata, spec.formats, job.roles)
    warnings += leak_warnings(columns, chunker.featurizer.schema, chunker.one_of_each(sample))
    baseline = drift_baseline(spec.metadata, chunker, tables, sample.inputs)
    return InputProfile(sample, chunker.encode(sample), baseline, warnings)


def encode(job: TrainingJob, tables: Rows[Table], spec: ModelSpec) -> Rows[Chunk]:
    """Featurize every row for the solver. This consumes the tables."""
    cut = partial(split_for_cores, cpu_count(), spec.stats.rows, len(spec.metadata.classes))
    timed = replace(spec.chunker, roles=replace(job.roles, time=spec.time))
    return tables.map(timed.chunk).persist(lambda done: job.progress(f"encoding: {done}"), cut)


def fit(job: TrainingJob, chunks: Rows[Chunk], spec: ModelSpec) -> Fit[HeldOutStats]:
    """Fit the model to all the rows. A linear model is validated here, and any other has been already."""
    chosen = spec.chosen
    if chosen is not None:
        report = partial(job.report, "fitting")
        fitted = fit_candidate(chunks, spec.metadata, chosen.candidate, job.settings, report)
        return replace(fitted, held_out=chosen.held_out, validated_on=chosen.validated_on)
    featurizer = spec.chunker.featurizer
    names = [term.name for term in featurizer.terms]
    scorer = partial(HeldOutStats.of, spec.metadata.rule)
    classes = len(spec.metadata.classes)
    if spec.time != job.roles.time:  # only the user's own choice decides the folds
        chunks = chunks.map(partial(replace, time=None))
    return fit_rows(
        chunks,
        classes,
        featurizer.scaled,
        job.settings,
        job.report,
        names,
        scorer,
        text_terms(featurizer),
        featurizer.signs,
    )


def describe(
    job: TrainingJob,
    spec: ModelSpec,
    inputs: InputProfile,
    fitted: Fit[HeldOutStats],
    latest: LatestScores | None,
) -> Metadata:
    """Return all that the model file records, except the metrics on test rows."""
    held_out = fitted.held_out
    metadata = spec.metadata
    sample = inputs.encoded
    metrics = TrainingMetrics(
        classes=metadata.classes,
        validation=held_out.quality.to_metrics(metadata.costs) if held_out else None,
        validated_on=fitted.validated_on,
        test=None,
        alpha_path=[AlphaScore(alpha=alpha, log_loss=loss) for alpha, loss in fitted.path],
        objective_history=list(fitted.history),
        unlabelled_rows=spec.stats.unlabelled,
    )
    record_warnings(metrics, inputs.warnings)
    probabilities = fitted.probabilities(sample)
    notes = [*job.notes, *spec.notes]
    can_have_curves = not job.settings.conflict_with_curves() and len(metadata.classes) <= MAX_CLASSES
    if job.settings.terms == "linear" and can_have_curves:
        notes += curves_hint(metadata, spec.chunker, spec.stats, inputs.sample, probabilities)
    if isinstance(picture := metadata.columns[0], Picture):
        metadata = metadata.model_copy(update={"columns": [with_brightness(picture, inputs.sample.inputs)]})
        if may_be_photographs(picture):
            notes.append(ENCODER_HINT)
    if latest:
        metrics["time_column"] = latest.column
        if job.roles.time:
            metrics["validated_on"] = latest.description
        else:
            metrics["latest"] = latest.quality.to_metrics(metadata.costs)
        if moved := moved_share(metadata.classes, latest.earlier, latest.quality):
            notes.append(f"{SHARES_MOVE}: {moved} in the latest fifth. New rows may differ as much.")
    if notes:
        metrics["notes"] = notes
    # A model answers its own training rows more as they are labelled than it does new ones.
    if held_out:
        predicted = held_out.predicted
    else:
        predicted = count_predicted(metadata.rule, probabilities, sample.weights)
    featurizer = spec.chunker.featurizer
    sections = {
        "coverage": held_out.coverage.section() if held_out else None,
        "certainty": held_out.certainties.percentiles() if held_out else None,
        "ranges": ranges_of(metadata.columns, spec.stats, featurizer.schema, inputs.sample.inputs) or None,
        "drift": inputs.baseline.section(predicted) if inputs.baseline else None,
        "importance": rank_features(featurizer, sample, fitted.weights),
    }
    return describe_fit(metadata.model_copy(update=sections), job.settings, fitted, metrics)


def build(job: TrainingJob, metadata: Metadata, inputs: InputProfile, fitted: Fit[HeldOutStats]) -> Predictor:
    """Make the model file, check it on the sample, and open it."""
    weights = Weights(fitted.weights, fitted.intercept if job.settings.intercept else None)
    content = serialize_model(metadata, weights, inputs.encoded.dense, inputs.encoded.sparse)
    if job.embedder:
        content = with_encoder(content, job.embedder.bundled)
    return Predictor(content, job.options.device, cpu_count())
