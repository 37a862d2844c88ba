"""The stated limits, and the checks of them that the client and the server both make."""

import re
from collections.abc import Sequence
from datetime import timedelta

from veilmatch.shared.errors import InvalidInputError

MESSAGE_BYTES = 20 * 2**20
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    # Both ends ping a quiet connection. That keeps routers from forgetting it, and finds out if one has.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
CALL_SECONDS = 120
STREAM_SECONDS = 600
CERTIFICATE_WARNING = timedelta(days=30)
CREDENTIALS = 10_000
COLLECTIONS_PER_CREDENTIAL = range(20 + 1)
GROUPS_PER_CREDENTIAL = range(20 + 1)
ID_BYTES = 16
NAME_BYTES = 255
CONSENT_BYTES = 500
ENCRYPTED_DETAILS_BYTES = range(1_024 + 1)
HISTORY_DAYS = range(3_660 + 1)
PSEUDONYM_BYTES = range(16, 16 + 256 + 1)
DIMENSIONS = range(2, 32_768 + 1)
CODE_LENGTHS = range(16, 8_192 + 1)
TEMPLATES_PER_SUBJECT = 16
GROUP_SIZES = range(2, 4_096 + 1)
SUBJECTS_A_REQUEST = 50_000
NONCE_BYTES = range(16, 128 + 1)
PAGE_SIZE = 1_000
BATCH = 8_192
CANDIDATES = range(1, 100 + 1)
MATCHES_A_SEARCH = 256
NOT_SEARCHABLE = (
    "this collection hashes each subject with a key of their own, so no one probe fits them all; to search, create "
    "a collection with the scheme 'he', or with a shared key"
)


def check_range(what: str, value: int, allowed: range) -> int:
    if value not in allowed:
        raise InvalidInputError(f"{what} must be from {allowed[0]:,} to {allowed[-1]:,}, not {value}")
    return int(value)


def check_id(what: str, value: bytes) -> bytes:
    if len(value) != ID_BYTES:
        raise InvalidInputError(f"{what} must be {ID_BYTES} bytes, not {len(value)}")
    return value


def check_nonce(nonce: bytes) -> bytes:
    if not isinstance(nonce, bytes):
        raise InvalidInputError(f"the nonce must be bytes, not {type(nonce).__name__}; for text, pass nonce.encode()")
    check_range("the nonce's length in bytes", len(nonce), NONCE_BYTES)
    return nonce


def outside_scope(collections: Sequence[str]) -> str:
    return f"this credential is not for that collection, but only for {', '.join(collections)}"


def check_collection_name(name: str) -> str:
    return check_name("collection", name)


def check_name(kind: str, name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise InvalidInputError(
            f"a {kind}'s name must be 1 to 64 ASCII letters, digits, '.', '_' or '-', and start with a letter or digit"
        )
    return name


def check_threshold(threshold: float) -> float:
    if not -1 <= threshold <= 1:
        raise InvalidInputError(f"the threshold is a similarity from -1 to 1, not {threshold}")
    return float(threshold)


def check_encrypted_threshold(threshold: float) -> float:
    if threshold < 0:
        raise InvalidInputError(
            f"an encrypted comparison needs a threshold of 0 or more, not {threshold:g}, which would let in most "
            "strangers; if it is stored already, set another with `veilmatch collection update` or `group update`"
        )
    return threshold


def check_rate(what: str, rate: float) -> float:
    if not 0 < rate < 1:
        raise InvalidInputError(f"{what} is a fraction above 0 and below 1, such as 0.01 for 1%, not {rate}")
    return rate
