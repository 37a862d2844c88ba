"""Who may call what. Each RPC states its own rule with `@rpc`, and one that has no rule cannot be served."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar

from google.protobuf.message import DecodeError

from veilmatch.shared import limits
from veilmatch.shared.access import Credential, covers
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.v1.common_pb2 import CollectionRef

F = TypeVar("F", bound=Callable[..., object])


class Scope(Enum):
    """Stands in for the collection of a request that names none."""

    EVERY_COLLECTION = "a credential that is limited to some collections is refused"
    NO_COLLECTION = "the answer shows nothing of collections that the credential is not for"


@dataclass(frozen=True)
class Target:
    """What a request is about. The collection is checked against the credential, and the audit log gets it all."""

    collection: str | Scope
    pseudonyms: Sequence[bytes] = ()
    credential: str | None = None


@dataclass(frozen=True)
class Rule:
    rights: tuple[str, ...]
    target: Callable[[Any], Target]
    audited: bool
    long: bool
    spooled: bool

    def check_rights(self, caller: Credential) -> None:
        if not set(self.rights) & set(caller.rights):
            wanted = " or ".join(self.rights)
            raise RefusedError(f"credential '{caller.name}' lacks the right to {wanted}", Reason.NOT_ALLOWED)

    def target_of(self, request: object) -> Target:
        """Returns what the request is about. A signed part is read unchecked, and whoever acts on it must check it."""
        try:
            return self.target(request)
        except DecodeError:
            return Target(Scope.EVERY_COLLECTION)


def rpc(
    *rights: str, target: Callable[[Any], Target], audited: bool = True, long: bool = False, spooled: bool = True
) -> Callable[[F], F]:
    """Gives a method its rule.

    Any one of `rights` will do, and `target` reads the first request. Unless the call is `audited`, only refusals are
    logged.

    A `long` call gets more time, and takes one of the few places for such calls. Responses are made ahead of
    the client and `spooled`, unless the method is to wait for the client between them.
    """

    def mark(method: F) -> F:
        vars(method)["rule"] = Rule(rights, target, audited, long, spooled)
        return method

    return mark


def check_right(caller: Credential, right: str, purpose: str) -> None:
    """Raises unless the caller has a right that this request needs beyond its call's rule."""
    if not caller.may(right):
        raise RefusedError(
            f"credential '{caller.name}' lacks the right `{right}`, which {purpose} needs", Reason.NOT_ALLOWED
        )


def check_target(target: Target, caller: Credential) -> None:
    if target.collection is Scope.EVERY_COLLECTION and caller.collections:
        raise RefusedError(
            f"credential '{caller.name}' is limited to some collections, and this concerns all", Reason.NOT_ALLOWED
        )
    if isinstance(target.collection, str) and not covers(caller, target.collection):
        raise RefusedError(limits.outside_scope(caller.collections), Reason.NOT_ALLOWED)


class _AboutSomeone(Protocol):
    collection: CollectionRef
    pseudonym: bytes


def its_collection(request: _AboutSomeone) -> Target:
    return Target(request.collection.name)


def its_pseudonym(request: _AboutSomeone) -> Target:
    return Target(request.collection.name, [request.pseudonym])


def every_collection(request: object) -> Target:
    return Target(Scope.EVERY_COLLECTION)


def no_collection(request: object) -> Target:
    return Target(Scope.NO_COLLECTION)
