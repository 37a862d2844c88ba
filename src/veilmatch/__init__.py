"""Biometric verification in which the server never holds a usable template.

The names in `__all__` are the public interface. They load on first use, so importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from veilmatch.shared.errors import (
    AlreadyExistsError,
    InvalidDecisionError,
    InvalidInputError,
    NoMatchError,
    NotFoundError,
    RateLimitedError,
    RefusedError,
    ServiceError,
    UnavailableError,
    UnusablePhotoError,
    VeilmatchError,
)

if TYPE_CHECKING:
    from veilmatch.client.client import Client
    from veilmatch.client.collection import Collection
    from veilmatch.client.decisions import Decision, Identification, RelyingParty
    from veilmatch.client.group import Group
    from veilmatch.evaluation.audit.adversaries import Adversary
    from veilmatch.inputs.embeddings import Embeddings
    from veilmatch.inputs.extractors.extractor import Extractor
    from veilmatch.shared.access import Credential
    from veilmatch.shared.keys import Key
    from veilmatch.shared.schemes.base import Scheme

__all__ = [
    "Adversary",
    "AlreadyExistsError",
    "Client",
    "Collection",
    "Credential",
    "Decision",
    "Embeddings",
    "Extractor",
    "Group",
    "Identification",
    "InvalidDecisionError",
    "InvalidInputError",
    "Key",
    "NoMatchError",
    "NotFoundError",
    "RateLimitedError",
    "RefusedError",
    "RelyingParty",
    "Scheme",
    "ServiceError",
    "UnavailableError",
    "UnusablePhotoError",
    "VeilmatchError",
]

_HOMES = {
    "Adversary": "evaluation.audit.adversaries",
    "Client": "client.client",
    "Collection": "client.collection",
    "Credential": "shared.access",
    "Decision": "client.decisions",
    "Embeddings": "inputs.embeddings",
    "Extractor": "inputs.extractors.extractor",
    "Group": "client.group",
    "Identification": "client.decisions",
    "Key": "shared.keys",
    "RelyingParty": "client.decisions",
    "Scheme": "shared.schemes.base",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'veilmatch' has no attribute {name!r}")
        return getattr(import_module(f"veilmatch.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
