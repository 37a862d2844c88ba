"""Makes the folders of a new deployment, each with only what its role may hold.

Each administrator makes their own from the others' announcements. `provision` makes both services' in one process.
"""

import dataclasses
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from veilmatch.client.profile import Profile, write_profile
from veilmatch.deployment import certificates, trusting
from veilmatch.deployment.announcements import WHO, Announcement, address_of
from veilmatch.keyholder.folder import Generation, KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.storage.store import Store
from veilmatch.server.storage.tables import SERVER
from veilmatch.service import engines, tls
from veilmatch.service.database import Database, Schema
from veilmatch.shared.access import Endpoint, Endpoints, new_token, token_digest
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.errors import InvalidInputError, RefusedError
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import rotation
from veilmatch.shared.signing import Signer
from veilmatch.v1.common_pb2 import Signed

_NO_LIMIT = 10**9


@dataclass(frozen=True)
class Place:
    """A new service's folder, the host and port that clients call, and any PostgreSQL address."""

    folder: Path
    host: str
    port: int
    database: str = ""
    evaluation: bool = False
    """True if the service reveals scores, and counts attempts against limits that cannot be reached."""

    def check(self, schema: Schema) -> None:
        certificates.host_name(self.host)
        _check_unused(self.folder)
        schema.check_unused(self.database)


def set_up_keyholder(place: Place) -> None:
    """Makes the key holder's folder. It serves once it is given the server's and the administrator's announcements."""
    place.check(KEYHOLDER)
    _write_service(place, _keyholder_keys(None)).close()


def set_up_server(place: Place, keyholder: Announcement) -> None:
    """Makes the server's folder. The key holder's announcement must have been checked."""
    if not keyholder.encryption_keys:
        raise InvalidInputError("that key holder has a server already; for a replica, copy that server's folder")
    try:
        generation = rotation.open_generation(Signed.FromString(keyholder.encryption_keys), keyholder.signing_keys)
    except (DecodeError, RefusedError):
        raise InvalidInputError("the encryption keys in the key holder's announcement were altered") from None
    if keyholder.address == address_of(place.host, place.port):
        raise InvalidInputError(f"the key holder is at {keyholder.address}; give the server another host or port")
    place.check(SERVER)
    _write_server(place, os.urandom(32), keyholder.signing_keys[0], *generation).close()


def set_up_administrator(folder: Path, server: Announcement, keyholder: Announcement, old: Profile | None) -> None:
    """Makes the administrator's profile, with new tokens.

    It has the secrets of `old`, or else a new secret. The announcements must have been checked.
    """
    _check_unused(folder)
    if old and not old.secret:
        raise InvalidInputError(f"{old.folder} is limited to some collections; give an administrator's profile")
    endpoints = []
    for announced in (server, keyholder):
        known = getattr(old.services, announced.service) if old else None
        if not (known or announced.certificates):
            raise InvalidInputError(
                f"{WHO[announced.service]} has a certificate from an authority, which its announcement leaves out; "
                "make this profile first, and change the certificate afterwards"
            )
        pem = "".join(announced.certificates).encode() or (known.certificate if known else b"")
        first, *others = announced.signing_keys
        endpoints.append(Endpoint(known.address if known else announced.address, pem, first, new_token(), (*others,)))
    services = Endpoints(*endpoints)
    write_profile(folder, dataclasses.replace(old, services=services) if old else Profile(services, Key.generate()))


def provision(
    directory: Path,
    server: tuple[str, int],
    keyholder: tuple[str, int],
    *,
    database: str = "",
    keyholder_database: str = "",
    evaluation: bool = False,
) -> Endpoints:
    """Writes the folders `server` and `keyholder` under `directory`. Each service is given as its host and port."""
    if server == keyholder and server[1]:
        raise InvalidInputError("the server and the key holder need different ports")
    if database and database == keyholder_database:
        raise InvalidInputError("the server and the key holder each need a database of their own")
    here = Place(directory / "server", *server, database, evaluation)
    there = Place(directory / "keyholder", *keyholder, keyholder_database, evaluation)
    _check_unused(directory / "client")
    here.check(SERVER)
    there.check(KEYHOLDER)

    def administered(place: Place, made: Database, signing_key: bytes) -> Endpoint:
        with closing(made):
            trusting.make_administrator(made, token_digest(token := new_token()))
        certificate = (place.folder / tls.CERTIFICATE).read_bytes()
        return Endpoint(address_of(place.host, place.port), certificate, Signer(signing_key).public_key, token)

    secret = os.urandom(32)
    keys = _keyholder_keys(Signer(secret).public_key)
    (first,), peer_key = keys.generations, Signer(keys.signing_key).public_key
    return Endpoints(
        administered(here, _write_server(here, secret, peer_key, first.number, first.for_the_server()), secret),
        administered(there, _write_service(there, keys), keys.signing_key),
    )


def _check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInputError(f"{folder} exists, and keys are never overwritten; choose a new folder")


def _keyholder_keys(server_key: bytes | None) -> KeyHolderKeys:
    generations = (Generation.generate(1),)
    return KeyHolderKeys(format=2, signing_key=os.urandom(32), server_public_key=server_key, generations=generations)


def _write_server(
    place: Place, signing_key: bytes, peer_key: bytes, generation: int, public_keys: Iterable[tuple[PublicKey, bytes]]
) -> Database:
    keys = ServerKeys(format=2, signing_key=signing_key, sealing_key=os.urandom(32), keyholder_public_key=peer_key)
    database = _write_service(place, keys)
    with Store(database, Key(keys.storage_key)).write() as transaction:
        transaction.keyring.add(generation, public_keys)
    return database


def _write_service(place: Place, keys: ServerKeys | KeyHolderKeys) -> Database:
    schema, kind = (SERVER, ServerSettings) if keys.role == "server" else (KEYHOLDER, KeyHolderSettings)
    place.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It may be an empty volume.
    made, url = schema.create(schema.file(place.folder), place.database), place.database
    if url and url == os.environ.get(f"VEILMATCH_{kind.role}_DATABASE".upper()):
        url = engines.without_password(url)  # A password that came from the environment stays there.
    lifted = {name: _NO_LIMIT for name in kind.model_fields if "_per_" in name} | {"reveal_scores": True}
    listen = address_of(place.host if place.host in tls.LOOPBACK else "::", place.port)
    kind.model_validate({"listen": listen, "database": url, **(lifted if place.evaluation else {})}).save(place.folder)
    keys.save(place.folder)
    certificates.create_identity(place.folder, keys.role, place.host)
    return made
