"""Puts the key holder together from its folder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from veilmatch.keyholder import service
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.key_store import KeyStore
from veilmatch.keyholder.tables import KEYHOLDER, opened_results
from veilmatch.service import transport
from veilmatch.service.credentials import Credentials
from veilmatch.service.rate_limits import Failures
from veilmatch.service.tables import ALLOWANCES
from veilmatch.service.used_once import UsedOnce
from veilmatch.shared.encryption import ring  # noqa: F401  (Its loops are compiled before the first query.)
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol.parties import KeyHolder
from veilmatch.shared.signing import Signer


@contextmanager
def run_keyholder(folder: Path, passphrase: str | None = None) -> Iterator[str]:
    """Serves until the `with` statement ends. Yields the address."""
    settings, keys = KeyHolderSettings.load(folder), KeyHolderKeys.load(folder, passphrase)
    if not keys.peer_keys:
        raise InvalidInputError(
            f"{folder} does not know its server yet; run `veilmatch keys trust {folder} FILE` with the server's "
            "announcement"
        )
    with (
        closing(KEYHOLDER.open_and_upgrade(KEYHOLDER.file(folder), settings.database)) as database,
        closing(ALLOWANCES.open_or_create(ALLOWANCES.file(folder), settings.database)) as allowances,
    ):
        store = KeyStore(folder, keys, passphrase, database, replicated=bool(settings.database))
        store.follow()
        failures = Failures(allowances, settings.failures)
        common = Signer(keys.signing_key), keys.peer_keys, keys.link_keys, failures, settings.reveal_scores
        keyholder = KeyHolder(*common, store, UsedOnce(database, opened_results).spend)
        services, chores = service.assemble(keyholder, store, database)
        access = Credentials(database, limiters=[failures])
        with transport.listening(
            folder,
            settings,
            passphrase,
            database,
            allowances,
            services,
            access,
            chores=chores,
            database_chores=[store.follow],
        ) as address:
            yield address


def reinstate(folder: Path, credential: str) -> None:
    """Forgets a credential's failed attempts, whether or not the key holder is running."""
    settings = KeyHolderSettings.load(folder)
    with closing(KEYHOLDER.open(KEYHOLDER.file(folder), settings.database)) as database:
        known = Credentials(database).names()
    if credential not in known:
        raise InvalidInputError(f"there is no credential {credential!r}; choose from {', '.join(known[:20])}")
    with closing(ALLOWANCES.open_or_create(ALLOWANCES.file(folder), settings.database)) as allowances:
        Failures(allowances, settings.failures).forget(credential)
