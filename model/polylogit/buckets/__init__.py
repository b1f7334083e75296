"""Object stores, through obstore. The endpoint, region and keys come from the providers' usual variables.

This module parses URLs and connects. `paths` gives an object the methods of a `Path`, which `reading` and
`writing` implement, and `stores` keeps the process's clients.
"""

import os
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from polylogit.errors import PolylogitError

if TYPE_CHECKING:
    from obstore.store import BackoffConfig, ObjectStore, RetryConfig

OBJECT_STORES = ("s3://", "gs://", "az://")
MAX_CAUSE_CHARACTERS = 600
OUTAGE_SECONDS = 20  # for how long `connect_patiently` retries
SILENCE_SECONDS = 10  # the read timeout
MIN_UPLOAD_RATE = 256 << 10  # bytes a second

_ALLOW_HTTP = {"s3": "AWS_ALLOW_HTTP", "gs": "GOOGLE_ALLOW_HTTP", "az": "AZURE_ALLOW_HTTP"}
# These are cut from messages. Azure's token is in the query, and S3's answer to a wrong signature quotes the
# key's ID and the token.
_QUERY = re.compile(r"(https?://[^\s?]*)\?\S*")
_XML_ERROR = re.compile(r"(?:<\?xml[^>]*> ?)?<Error>.*?<Code>(.*?)</Code>(?: ?<Message>(.*?)</Message>)?.*")
_BAD_BUCKET = re.compile(r"^$|[:?#]")
_SIGNATURE = re.compile(r"[?&](?:sig|[\w-]*signature)=", re.IGNORECASE)

_connected_process: int | None = None


def split_url(url: str) -> tuple[str, tuple[str, ...]]:
    """Split a URL into the bucket, such as s3://NAME, and the names in its key. Nothing is unescaped.

    An error does not quote the URL, which may hold a password or a signature.
    """
    scheme, _, rest = url.partition("://")
    if not url.startswith(OBJECT_STORES):
        raise PolylogitError(
            f"A URL that starts with {scheme}:// cannot be read or written. "
            f"Give a local path, or a URL that starts with one of {', '.join(OBJECT_STORES)}"
        )
    name, _, key = rest.partition("/")
    if _BAD_BUCKET.search(name) or _SIGNATURE.search(key):
        raise PolylogitError(
            f"A bucket's URL is {scheme}://BUCKET/KEY. The endpoint and the keys come from the environment."
        )
    return f"{scheme}://{name}", split_key(key)


def split_key(key: str) -> tuple[str, ...]:
    return tuple(name for name in key.split("/") if name not in ("", "."))


def cause(error: Exception) -> str:
    """Describe an error on one line, with the store's answer, but without keys or obstore's debug dump."""
    text = " ".join(str(error).partition("Debug source:")[0].split())
    text = _XML_ERROR.sub(r"\1: \2", _QUERY.sub(r"\1", text))
    return text[:MAX_CAUSE_CHARACTERS]


def refuse_forked() -> None:
    """Refuse to run in a fork. It lacks the threads that obstore starts once, so its requests would hang."""
    if _connected_process not in (None, os.getpid()):
        raise PolylogitError(
            "A bucket cannot be used in a process that was forked after its parent had used one. "
            'Start the process with the "spawn" method, or use buckets only after the fork.',
            code="cannot_read",
        )


def connect(url: str, upload_bytes: int = 0) -> "ObjectStore":
    """Open the objects under a URL, by their keys below it. At most `upload_bytes` are sent at once."""
    return _connect(url, upload_bytes, {"max_retries": 2, "retry_timeout": timedelta(seconds=10)})


def connect_patiently(url: str, upload_bytes: int = 0) -> "ObjectStore":
    """Connect with more retries, for work that a short outage should not end."""
    pauses: BackoffConfig = {
        "init_backoff": timedelta(seconds=0.2),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    }
    limit = timedelta(seconds=OUTAGE_SECONDS)
    return _connect(url, upload_bytes, {"max_retries": 100, "retry_timeout": limit, "backoff": pauses})


def _connect(url: str, upload_bytes: int, retries: "RetryConfig") -> "ObjectStore":
    global _connected_process
    bucket, parts = split_url(url)
    try:
        from obstore.store import from_url
    except ImportError:
        raise PolylogitError(
            f"{url} needs the storage extra. Install it with: pip install 'polylogit[storage]'",
            code="missing_extra",
        ) from None
    refuse_forked()
    _connected_process = os.getpid()
    scheme = url.partition("://")[0]
    # An http:// endpoint is the user's own choice, unless the provider's variable forbids it.
    allow_http: Any = os.environ.get(_ALLOW_HTTP[scheme]) or True  # obstore parses text
    # A large file may take long, so only silence is limited. A store is also silent during an upload.
    silence = timedelta(seconds=SILENCE_SECONDS + upload_bytes / MIN_UPLOAD_RATE)
    try:
        return from_url(
            "/".join([bucket, *map(quote, parts)]),
            client_options={"allow_http": allow_http, "timeout": "1h", "read_timeout": silence},
            retry_config=retries,
        )
    except Exception as error:
        raise PolylogitError(f"cannot read {url}: {cause(error)}", code="cannot_read") from None
