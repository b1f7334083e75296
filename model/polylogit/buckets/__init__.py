"""Object stores, through obstore. The endpoint, region and keys come from the providers' usual variables.

`paths` gives an object the methods of a `Path`, by `reading` and `writing`, with the clients of `stores`.
"""

import os
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from polylogit.errors import PolylogitError

if TYPE_CHECKING:
    from obstore.store import BackoffConfig, ObjectStore, RetryConfig

OBJECT_STORES = ("s3://", "gs://", "az://")
MAX_CAUSE_CHARACTERS = 600
OUTAGE_SECONDS = 20  # that a patient client waits out

_ALLOW_HTTP = {"s3": "AWS_ALLOW_HTTP", "gs": "GOOGLE_ALLOW_HTTP", "az": "AZURE_ALLOW_HTTP"}
# Azure's token is in the query, and S3's answer to a wrong signature quotes the key's ID and the token.
_QUERY = re.compile(r"(https?://[^\s?]*)\?\S*")
_XML_ERROR = re.compile(r"(?:<\?xml[^>]*> ?)?<Error>.*?<Code>(.*?)</Code>(?: ?<Message>(.*?)</Message>)?.*")


def cause(error: Exception) -> str:
    """On one line, with the store's own answer, and without keys or the dump that obstore adds."""
    text = " ".join(str(error).partition("Debug source:")[0].split())
    text = _XML_ERROR.sub(r"\1: \2", _QUERY.sub(r"\1", text))
    return text[:MAX_CAUSE_CHARACTERS]


def connect(url: str) -> "ObjectStore":
    """The objects under the URL, by their keys below it."""
    return _connect(url, {"max_retries": 2, "retry_timeout": timedelta(seconds=10)})


def connect_patiently(url: str) -> "ObjectStore":
    """The same, for work that a short outage should not end."""
    pauses: BackoffConfig = {
        "init_backoff": timedelta(seconds=0.2),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    }
    limit = timedelta(seconds=OUTAGE_SECONDS)
    return _connect(url, {"max_retries": 100, "retry_timeout": limit, "backoff": pauses})


def _connect(url: str, retries: "RetryConfig") -> "ObjectStore":
    try:
        from obstore.store import from_url
    except ImportError:
        raise PolylogitError(
            f"{url} needs the storage extra. Install it with: pip install 'polylogit[storage]'",
            code="missing_extra",
        ) from None
    # An http:// endpoint is the user's own choice, unless the provider's variable forbids it.
    allow_http: Any = os.environ.get(_ALLOW_HTTP[url.partition("://")[0]]) or True  # obstore parses text
    try:
        return from_url(
            url,
            # A large file may take long, so it is silence that is limited.
            client_options={"allow_http": allow_http, "timeout": "1h", "read_timeout": "10s"},
            retry_config=retries,
        )
    except Exception as error:
        raise PolylogitError(f"cannot read {url}: {cause(error)}", code="cannot_read") from None
