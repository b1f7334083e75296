"""Object stores, through obstore. The endpoint, region and keys come from the providers' usual variables."""

import os
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from polylogit.errors import PolylogitError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

OBJECT_STORES = ("s3://", "gs://", "az://")
MAX_CAUSE_CHARACTERS = 600

_ALLOW_HTTP = {"s3": "AWS_ALLOW_HTTP", "gs": "GOOGLE_ALLOW_HTTP", "az": "AZURE_ALLOW_HTTP"}


def cause(error: Exception) -> str:
    """On one line, with the store's own answer, and without the dump that obstore adds."""
    return " ".join(str(error).partition("Debug source:")[0].split())[:MAX_CAUSE_CHARACTERS]


def connect(url: str) -> "ObjectStore":
    """The objects under the URL, by their keys below it."""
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
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )
    except Exception as error:
        raise PolylogitError(f"cannot read {url}: {cause(error)}", code="cannot_read") from None
