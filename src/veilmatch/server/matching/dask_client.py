"""Reaching a Dask cluster, which the extra `cluster` makes possible."""

from typing import Any

from veilmatch.shared.errors import InvalidInputError, UnavailableError

WAIT_SECONDS = 10


def connect(scheduler: str) -> Any:
    """Returns a `distributed.Client`."""
    try:
        import distributed
    except ImportError:
        raise InvalidInputError("a scheduler needs an extra: pip install 'veilmatch[cluster]'") from None
    try:
        return distributed.Client(scheduler, timeout=WAIT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"cannot use the scheduler's address, such as tcp://HOST:8786: {error}") from None
    except OSError:
        raise UnavailableError(f"cannot reach a Dask scheduler at {scheduler}; is it running?") from None
