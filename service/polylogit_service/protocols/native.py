"""polylogit's own prediction API: JSON, CSV or npy in, and JSON or npy out."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, WithJsonSchema

from polylogit.errors import quoted
from polylogit.schema.shapes import RawRows
from polylogit_service.bodies import CSV, NPY, is_json, read_json, read_npy, validate, write_npy
from polylogit_service.csvbody import read_csv
from polylogit_service.fastjson import read_instances
from polylogit_service.inference import Result
from polylogit_service.messages import Refusal, Reply, Request, json_reply
from polylogit_service.routes import Inference, Schema

if TYPE_CHECKING:
    from polylogit_service.model import Model

Label = int | str
# What a row must hold depends on the model, so the predictor checks that.
Row = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "array", "items": {}}, {"type": "object"}]})]


class PredictRequest(Schema):
    instances: list[Row] = Field(
        description="The rows: each a list of values in column order, or a record. null is a missing value."
    )


class Candidate(Schema):
    label: Label
    probability: float


class RowWarning(Schema):
    row: int
    column: str | None
    message: str


class Contribution(Schema):
    feature: str = Field(description="A column, a LIBSVM index, or `column=word`.")
    value: float


class Explanation(Schema):
    """`baseline`, the contributions and `rest` sum to the log-odds of `label` against `against`."""

    label: Label
    against: Label = Field(description="The best other class.")
    baseline: float = Field(description="The log-odds at the training mean, with any text empty.")
    contributions: list[Contribution] = Field(description="The largest first.")
    rest: float = Field(description="The sum of the contributions that are not listed.")


class PredictReply(Schema):
    model: str
    version: str
    classes: list[Label] | None = Field(None, description="The order of the probabilities. Not with `top_k`.")
    labels: list[Label] = Field(description="The predicted class of each row.")
    probabilities: list[list[float]] | None = Field(None, description="One list a row. Not with `top_k`.")
    top: list[list[Candidate]] | None = Field(None, description="With `top_k`: each row's likeliest classes.")
    sets: list[list[Label]] | None = Field(None, description="With `coverage`: each row's plausible labels.")
    explanations: list[Explanation] | None = Field(None, description="With `explain` or `toward`.")
    warnings: list[RowWarning] | None = Field(None, description="Categories that training never saw, if any.")


def decode(request: Request) -> RawRows:
    media_type = request.head.media_type
    if is_json(media_type):
        rows = read_instances(request)
        if rows is not None:
            return rows
        return validate(PredictRequest, read_json(request, request.body)).instances
    if media_type == NPY:
        return read_npy(request)
    if media_type == CSV:
        return read_csv(request)
    raise Refusal(415, f"the Content-Type must be application/json, {CSV} or {NPY}, not {quoted(media_type)}")


def encode(request: Request, result: Result) -> Reply:
    if NPY in request.head.headers.get("accept", ""):
        return Reply(write_npy(result.probabilities), (("content-type", NPY),))
    model = request.model
    reply = {
        "model": model.name,
        "version": model.version,
        "classes": model.classes_json,
        "labels": result.labels,
        "probabilities": result.probabilities,
    }
    if result.extras:
        reply |= result.extras
        if "top" in reply:
            del reply["classes"], reply["probabilities"]
    if result.warnings:
        reply["warnings"] = [
            {"row": w.row, "column": w.column, "message": w.problem} for w in result.warnings
        ]
    return json_reply(reply)


def example(model: "Model") -> object:
    return {"instances": [model.schema.example()]}


ROUTES = [
    Inference(
        path=path,
        summary=summary,
        decode=decode,
        encode=encode,
        request_schema=PredictRequest,
        reply_schema=PredictReply,
        consumes=(CSV, NPY),
        produces=(NPY,),
        example=example,
    )
    for path, summary in (
        ("/predict", "Predict with the default model"),
        ("/models/{name}/predict", "Predict with a model's highest version"),
        ("/models/{name}/versions/{version}/predict", "Predict with one version of a model"),
    )
]
