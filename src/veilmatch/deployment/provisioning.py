"""Makes the folders of a new server and key holder, each with only what that role may hold."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from veilmatch.deployment import certificates
from veilmatch.keyholder.folder import Generation, KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.storage.store import Store
from veilmatch.server.storage.tables import SERVER
from veilmatch.service import engines
from veilmatch.service.credentials import Credentials
from veilmatch.service.database import Database
from veilmatch.service.settings import ServiceSettings
from veilmatch.service.tls import LOOPBACK
from veilmatch.shared.access import ADMINISTER, ENROLL, QUERY, Credential, new_token, token_digest
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.invitation import Endpoint, Invitation
from veilmatch.shared.keys import Key
from veilmatch.shared.signing import Signer

_FIRST = Credential("admin", (QUERY, ENROLL, ADMINISTER))
_NO_LIMIT = 10**9


def provision(
    directory: Path,
    server: tuple[str, int],
    keyholder: tuple[str, int],
    *,
    database: str = "",
    keyholder_database: str = "",
    evaluation: bool = False,
) -> Invitation:
    """Write `server` and `keyholder` under `directory`. Each is given as the host and port that clients call.

    For an `evaluation` they reveal scores, and count attempts against limits that cannot be reached.
    """
    for host, _ in (server, keyholder):
        certificates.host_name(host)
    if server == keyholder and server[1]:
        raise InvalidInputError("the server and the key holder need different ports")
    for role in ("server", "keyholder", "client"):
        if (directory / role).exists() and any((directory / role).iterdir()):
            raise InvalidInputError(f"{directory / role} exists, and keys are never overwritten; choose a new folder")

    generation, link_key = Generation.generate(1), os.urandom(32)
    server_secret, keyholder_secret = os.urandom(32), os.urandom(32)
    server_keys = ServerKeys(
        signing_key=server_secret,
        sealing_key=os.urandom(32),
        link_key=link_key,
        keyholder_public_key=Signer(keyholder_secret).public_key,
    )
    keyholder_keys = KeyHolderKeys(
        format=2,
        signing_key=keyholder_secret,
        link_key=link_key,
        server_public_key=Signer(server_secret).public_key,
        generations=(generation,),
    )
    if database and database == keyholder_database:
        raise InvalidInputError("the server and the key holder each need a database of their own")
    with ExitStack() as stack:
        # A database that cannot be reached is found out before anything is written to the other, or to a folder.
        urls = {SERVER: database, KEYHOLDER: keyholder_database}
        for schema, url in urls.items():
            schema.check_unused(url)
        for schema in urls:
            (directory / schema.name).mkdir(mode=0o700, parents=True, exist_ok=True)  # It may be an empty volume.
        store, ledger = (
            stack.enter_context(closing(schema.create(schema.file(directory / schema.name), url)))
            for schema, url in urls.items()
        )
        with Store(store, Key(server_keys.sealing_key)).write() as transaction:
            transaction.keyring.add(generation.number, generation.for_the_server())
        server_settings = _settings(ServerSettings, *server, database, evaluation)
        keyholder_settings = _settings(KeyHolderSettings, *keyholder, keyholder_database, evaluation)
        return Invitation(
            _write_service(directory / "server", server_settings, server_keys, store, *server),
            _write_service(directory / "keyholder", keyholder_settings, keyholder_keys, ledger, *keyholder),
        )


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _settings(kind: type[ServiceSettings], host: str, port: int, database: str, evaluation: bool) -> ServiceSettings:
    """A password that came from the environment stays there."""
    if database and database == os.environ.get(f"VEILMATCH_{kind.role}_DATABASE".upper()):
        database = engines.without_password(database)
    lifted = {name: _NO_LIMIT for name in kind.model_fields if "_per_" in name} | {"reveal_scores": True}
    listen = _address(host if host in LOOPBACK else "::", port)
    return kind.model_validate({"listen": listen, "database": database, **(lifted if evaluation else {})})


def _write_service(
    folder: Path, settings: ServiceSettings, keys: ServerKeys | KeyHolderKeys, database: Database, host: str, port: int
) -> Endpoint:
    settings.save(folder)
    keys.save(folder)
    Credentials(database).issue(_FIRST, token_digest(token := new_token()))
    certificate = certificates.create_identity(folder, settings.role, host)
    return Endpoint(_address(host, port), certificate, Signer(keys.signing_key).public_key, token)
