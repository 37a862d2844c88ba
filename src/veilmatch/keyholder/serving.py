"""Puts the key holder together from its folder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from veilmatch.keyholder import service
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.key_store import KeyStore
from veilmatch.keyholder.ledger import Ledger
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.service import transport
from veilmatch.service.credentials import Credentials
from veilmatch.service.rate_limits import RateLimiter
from veilmatch.service.tables import ALLOWANCES
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.parties import KeyHolder
from veilmatch.shared.signing import Signer


@contextmanager
def run_keyholder(folder: Path, passphrase: str | None = None) -> Iterator[str]:
    """Serves until the block ends. Yields the address."""
    settings, keys = KeyHolderSettings.load(folder), KeyHolderKeys.load(folder, passphrase)
    with (
        closing(KEYHOLDER.open_and_upgrade(KEYHOLDER.file(folder), settings.database)) as database,
        closing(ALLOWANCES.open_or_create(ALLOWANCES.file(folder), settings.database)) as allowances,
    ):
        store = KeyStore(folder, keys, passphrase, database, replicated=bool(settings.database))
        store.follow()
        failures = RateLimiter(allowances, "failed attempts", settings.failures)
        common = Signer(keys.signing_key), keys.peer_keys, Key(keys.link_key), failures, settings.reveal_scores
        keyholder = KeyHolder(*common, store, ledger := Ledger(database), settings.forged_probe_limit)
        services = {service.DESCRIPTOR: [service.KeyHolderService(keyholder, store)]}
        access = Credentials(database, forget=[ledger.reinstate, failures.forget])
        with transport.listening(
            folder, settings, passphrase, database, services, access, database_chores=[store.follow]
        ) as address:
            yield address


def reinstate(folder: Path, credential: str) -> int:
    """Lifts a suspension, whether or not the key holder is running. Returns the number of forged probes forgotten."""
    settings = KeyHolderSettings.load(folder)
    with closing(KEYHOLDER.open(KEYHOLDER.file(folder), settings.database)) as database:
        return Ledger(database).reinstate(credential)
