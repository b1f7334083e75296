"""Health, metadata and the repository index in the Open Inference Protocol."""

from importlib.metadata import version
from typing import Any

from polylogit_service.codecs.json_body import json_reply
from polylogit_service.engine.request import Reply
from polylogit_service.models.loader import VersionEntry
from polylogit_service.models.rollout import Rollout
from polylogit_service.models.served_model import ModelKey
from polylogit_service.models.store import ROUTING_FILE
from polylogit_service.protocols import catalog, v2_tensors
from polylogit_service.protocols.routes import InfoRoute, Replica

PLATFORM = "onnx_onnxv1"
VERSION = version("polylogit")

_EXTENSIONS = ["binary_tensor_data", "model_configuration"]


def server(replica: Replica, key: ModelKey) -> Reply:
    return json_reply({"name": "polylogit", "version": VERSION, "extensions": _EXTENSIONS})


def live(replica: Replica, key: ModelKey) -> Reply:
    """Answer with both `live` and `ready`, since the specification and KServe's client disagree."""
    catalog.live(replica, key)
    return json_reply({"live": True, "ready": replica.ready})


def ready(replica: Replica, key: ModelKey) -> Reply:
    catalog.ready(replica, key)
    return live(replica, key)


def model_ready(replica: Replica, key: ModelKey) -> Reply:
    return json_reply({"name": replica.registry.find(key).name, "ready": True})


def metadata(replica: Replica, key: ModelKey) -> Reply:
    model = replica.registry.find(key)
    return json_reply(
        {
            "name": model.name,
            "versions": [each.version for each in replica.registry.served(model.name)],
            "platform": PLATFORM,
            "inputs": v2_tensors.describe_inputs(model),
            "outputs": v2_tensors.describe_outputs(model),
        }
    )


def config(replica: Replica, key: ModelKey) -> Reply:
    model = replica.registry.find(key)
    return json_reply(
        {
            "name": model.name,
            "platform": PLATFORM,
            "max_batch_size": replica.settings.max_rows,
            "input": list(map(_configured, v2_tensors.describe_inputs(model))),
            "output": list(map(_configured, v2_tensors.describe_outputs(model))),
        }
    )


def _configured(tensor: dict[str, Any]) -> dict[str, Any]:
    """Describe a tensor as Triton's configuration does: by its type names, and with no batch dimension."""
    data_type = f"TYPE_{tensor['datatype'].replace('BYTES', 'STRING')}"
    return {"name": tensor["name"], "data_type": data_type, "dims": tensor["shape"][1:]}


def index(replica: Replica, key: ModelKey) -> Reply:
    registry = replica.registry
    models = []
    for name, versions in registry.entries.items():
        for number, entry in versions.items():
            models.append({"name": name, "version": number} | _state(entry, registry.rollout(name)))
    return json_reply(models)


def _state(entry: VersionEntry, rollout: Rollout) -> dict[str, str]:
    if entry.model and rollout.live:
        return {"state": "READY"}
    return {"state": "UNAVAILABLE", "reason": entry.error or f"{ROUTING_FILE}: {rollout.error}"}


def _route(path: str, summary: str, **fields: Any) -> InfoRoute:
    return InfoRoute(path=f"/v2{path}", summary=f"Open Inference Protocol: {summary}", **fields)


ROUTES = [
    _route("", "describe the server", answer=server),
    _route("/health/live", "is the process alive?", answer=live, public=True),
    _route("/health/ready", "can it take requests?", answer=ready, public=True),
    _route("/repository/index", "list every version", answer=index, method="POST"),
    _route("/models/{name}", "describe a model", answer=metadata),
    _route("/models/{name}/ready", "is a model loaded?", answer=model_ready),
    _route("/models/{name}/config", "the configuration of a model", answer=config),
    _route("/models/{name}/versions/{version}", "describe one version", answer=metadata),
    _route("/models/{name}/versions/{version}/ready", "is one version loaded?", answer=model_ready),
    _route("/models/{name}/versions/{version}/config", "the configuration of one version", answer=config),
]
