"""What the threat model lets each party learn, on default settings. The audit holds the protocol to this."""

from veilmatch.evaluation.exchanges.questions import Secret
from veilmatch.evaluation.exchanges.recording import Kind
from veilmatch.evaluation.exchanges.views import DEVICE, GATEWAY, KEYHOLDER, SERVER, SIZES, TIMES

_ABOUT_THE_FACE: set[Secret] = {"members", "strangers", "sample"}
_SCORES: set[Secret] = {"outcome", "match score", "non-match score"}


def allows(party: str, kind: Kind, secret: Secret) -> bool:
    # A claim names a member who verifies, and a decision names one who is found. Nobody is told who came to a group.
    named: set[Secret] = {"members"} if kind.query in ("verify", "search") else set()
    decided: set[Secret] = named | {"outcome"}
    unsealed: set[Secret] = set() if kind.sealed else _ABOUT_THE_FACE
    server: set[Secret] = named if kind.query == "verify" else set()
    if kind.hashed and kind.query == "verify":
        server |= _SCORES | {"strangers"}
    if kind.hashed and kind.query == "search":  # One key for all keeps distances, and some known faces then undo it.
        server |= _SCORES | _ABOUT_THE_FACE | {"gallery"}
    allowed: dict[str, set[Secret]] = {
        SERVER: server,
        KEYHOLDER: decided,
        GATEWAY: decided | unsealed,
        DEVICE: decided,
        SIZES: unsealed,  # The size of an embedding in JSON, or of a photo, depends on it.
    }
    return party == TIMES or secret in allowed[party]


def must_show(party: str, kind: Kind, secret: Secret) -> bool:
    """Returns whether this secret is a control.

    The party is told it outright, so an audit that misses it is too small.
    """
    return party == DEVICE and allows(party, kind, secret)
