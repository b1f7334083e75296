"""Every setting of the service. Each field is also an option of `serve` and a POLYLOGIT_* variable."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError, field_validator, model_validator

from polylogit.buckets import OBJECT_STORES
from polylogit.errors import PolylogitError, quoted

Size = Annotated[ByteSize, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]

SAGEMAKER_MODELS = Path("/opt/ml/model")
# The default and the largest number of megabytes that a batch transform sends at a time.
SAGEMAKER_USUAL_PAYLOAD = 6
SAGEMAKER_LARGEST_PAYLOAD = 100
SHORTEST_ROW_BYTES = len("1\n")


class Settings(BaseModel):
    """The settings of a server, for `create_app`.

    Each field is also an option of `polylogit serve` and an environment variable: `max_body` is `--max-body`
    and `POLYLOGIT_MAX_BODY`. `Settings(...)` uses only its arguments, and `Settings.load(...)` also reads the
    environment. A size is a number of bytes, or text such as "16MiB".
    """

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, defer_build=True)

    # The path stays text only if it is the URL of an object store.
    path: Path | str = Field(
        description="A model file, or a folder of NAME.onnx and NAME/VERSION/model.onnx. "
        "Either may be in s3://, gs:// or az://."
    )
    default_model: str | None = Field(
        None, description="The model that /predict uses, when there are several."
    )
    alias: str | None = Field(
        None, description="A second name for the default model, such as its KServe service's."
    )
    allow_empty: bool = Field(
        False, description="If there is no model to load, wait for one instead of exiting."
    )
    poll_interval: Seconds = Field(
        1, description="Seconds between checks for changed model files; 0 turns reloading off."
    )
    unload_grace: Seconds = Field(3, description="Seconds for which a deleted file is still served.")
    device: Literal["cpu", "cuda", "auto"] = Field("cpu", description="Where models run: cpu, cuda or auto.")

    host: str = Field("127.0.0.1", description="The address to listen on; 0.0.0.0 is every interface.")
    port: int = Field(8080, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    grpc_port: int | None = Field(
        None, ge=0, le=65535, description="A port for gRPC, which is off without one."
    )
    workers: int | None = Field(
        None,
        ge=1,
        description="The number of worker processes. By default, one per usable core, or one for a GPU.",
    )
    root_path: str = Field(
        "",
        description="The path prefix that a proxy puts before the routes, which answer with and without it.",
    )
    keep_alive: Seconds = Field(90, description="Seconds for which an idle connection stays open.")
    drain_delay: Seconds = Field(
        0, description="Seconds to go on serving after SIGTERM, while the readiness check fails."
    )
    drain_timeout: Seconds = Field(
        20, description="Seconds that accepted requests have to finish, once the drain delay is over."
    )

    api_key: tuple[str, ...] = Field(
        (), repr=False, description="A key that clients must send as `Authorization: Bearer KEY`."
    )
    allow_host: tuple[str, ...] = Field(
        (),
        description="A Host header to accept, or * for any. A server on loopback with no API key "
        "otherwise accepts only local names.",
    )
    cors_origin: tuple[str, ...] = Field(
        (), description="An origin whose web pages may call the service, or * for any."
    )
    tls_cert: Path | None = Field(None, description="A PEM certificate chain, to serve over TLS.")
    tls_key: Path | None = Field(
        None, description="The certificate's private key, unless that is in the same file."
    )

    max_body: Size = Field(
        ByteSize(16 << 20), description="The largest request body, both as sent and decompressed."
    )
    max_queue: Size = Field(
        ByteSize(64 << 20),
        description="The bytes of request bodies and unread replies that a worker may hold. "
        "Beyond that, it answers 503.",
    )
    max_reply: Size = Field(
        ByteSize(256 << 20), description="The largest reply. A request for a larger one is refused with 413."
    )
    max_headers: Size = Field(
        ByteSize(32 << 10), description="The largest size of a request's URL and headers together."
    )
    max_rows: int = Field(100_000, ge=1, description="The most rows in one request.")
    max_depth: int = Field(32, ge=8, le=200, description="The deepest nesting in a JSON body.")
    read_timeout: Seconds = Field(
        30, gt=0, description="Seconds that a client has to send the headers, and again for the body."
    )

    drift_window: Seconds = Field(
        3600, description="Seconds of recent traffic to compare with the training data; 0 turns drift off."
    )
    quality_window: Seconds = Field(
        86400, gt=0, description="Seconds of feedback and shadow comparisons that the quality metrics cover."
    )
    prediction_log: Path | str | None = Field(
        None,
        description="Log every input and output to this JSON Lines file, or to this prefix in "
        "s3://, gs:// or az://.",
    )
    access_log: bool = Field(False, description="Log one line for every request.")
    log_level: Literal["info", "warning", "error"] = Field(
        "info", description="The lowest level to log: info, warning or error."
    )

    @classmethod
    def load(cls, **given: object) -> Self:
        """Return settings from the arguments and the environment.

        An argument that is not None comes first, then its POLYLOGIT_* variable, and then what SageMaker or
        Vertex AI has set. An invalid value raises `PolylogitError`.
        """
        values = _from_environment()
        values |= {name: value for name, value in given.items() if value is not None}
        defaults = _platform_defaults(has_path="path" in values) | _batch_transform_limits()
        values = defaults | values
        if "path" not in values:
            raise PolylogitError(
                "there is nothing to serve: give a model file or folder, or set POLYLOGIT_PATH"
            )
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise PolylogitError(_explain(error)) from None

    @field_validator("path", "prediction_log")
    @classmethod
    def _path_or_url(cls, value: Path | str | None) -> Path | str | None:
        if value is None:
            return None
        if "://" not in str(value):
            return Path(value)
        if not str(value).startswith(OBJECT_STORES):
            raise ValueError(f"a URL must start with one of {', '.join(OBJECT_STORES)}")
        return value

    @field_validator("api_key", "allow_host", "cors_origin", mode="before")
    @classmethod
    def _split_at_commas(cls, value: str | list[str]) -> list[str]:
        parts = [value] if isinstance(value, str) else value
        items: list[str] = []
        for part in parts:
            items += [item.strip() for item in part.split(",")]
        if not all(items):
            raise ValueError("an item is empty")
        return items

    @field_validator("root_path")
    @classmethod
    def _one_leading_slash(cls, value: str) -> str:
        return f"/{value.strip('/')}".rstrip("/")

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("--tls-key needs --tls-cert")
        return self

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        if self.port and self.port == self.grpc_port:
            raise ValueError(f"--port and --grpc-port are both {self.port}: give each its own")
        return self


def variable(name: str) -> str:
    """Return the name of a setting's environment variable."""
    return f"POLYLOGIT_{name.upper()}"


def _from_environment() -> dict[str, object]:
    """Return the settings that environment variables give."""
    values: dict[str, object] = {}
    for name in Settings.model_fields:
        if value := os.environ.get(variable(name)):
            values[name] = value
    # An empty key is most likely a secret that was not filled in, so it is kept in order to be refused.
    if os.environ.get(variable("api_key")) == "":
        values["api_key"] = ""
    # Kubernetes sets POLYLOGIT_PORT=tcp://ADDRESS:PORT in every pod beside a Service called polylogit.
    # One called polylogit-grpc sets POLYLOGIT_GRPC_PORT likewise.
    for name in ("port", "grpc_port"):
        if "://" in str(values.get(name)):
            del values[name]
    # Vertex AI says where the model is, unless it was built into the image.
    uri = os.environ.get("AIP_STORAGE_URI")
    if uri and not _holds_model(values.get("path")):
        values["path"] = uri
    return values


def _holds_model(given: object) -> bool:
    """Return whether POLYLOGIT_PATH names something to serve.

    The image sets it to a folder that may be empty.
    """
    if given is None:
        return False
    path = Path(str(given))
    return not path.is_dir() or any(path.glob("*.onnx")) or any(path.glob("*/*/model.onnx"))


def _platform_defaults(has_path: bool) -> dict[str, object]:
    """Return the defaults for SageMaker and Vertex AI, which start a container with no options."""
    defaults: dict[str, object] = {}
    if port := os.environ.get("AIP_HTTP_PORT") or os.environ.get("SAGEMAKER_BIND_TO_PORT"):
        defaults["port"] = port
    if not has_path and SAGEMAKER_MODELS.is_dir():
        defaults["path"] = SAGEMAKER_MODELS
    if defaults:
        defaults["host"] = "0.0.0.0"  # the platform calls from outside the container
    return defaults


def _batch_transform_limits() -> dict[str, object]:
    """Return limits that fit SageMaker's batch transform, which fills requests by size and not by rows."""
    given = os.environ.get("SAGEMAKER_MAX_PAYLOAD_IN_MB")
    if not given and os.environ.get("SAGEMAKER_BATCH", "").lower() != "true":
        return {}
    if given and not (given.isdecimal() and len(given) < 6):
        raise PolylogitError(f"SAGEMAKER_MAX_PAYLOAD_IN_MB must be a whole number, not {quoted(given)}")
    megabytes = int(given or SAGEMAKER_USUAL_PAYLOAD)
    if megabytes == 0:  # which means no limit
        megabytes = SAGEMAKER_LARGEST_PAYLOAD
    needed = {"max_body": megabytes << 20, "max_rows": (megabytes << 20) // SHORTEST_ROW_BYTES}
    return {name: max(value, Settings.model_fields[name].default) for name, value in needed.items()}


def _explain(error: ValidationError) -> str:
    """Describe the first invalid setting by its flag and its variable. An API key is never quoted."""
    detail = error.errors()[0]
    problem = detail["msg"].removeprefix("Value error, ")
    if not detail["loc"]:
        return problem
    name = str(detail["loc"][0])
    value = "that" if name == "api_key" else quoted(detail["input"])
    return f"--{name.replace('_', '-')} ({variable(name)}) cannot be {value}: {problem}"
