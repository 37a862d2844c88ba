"""Puts the key holder together from its folder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from veilmatch.keyholder import service
from veilmatch.keyholder.folder import KeyHolderKeys, KeyHolderSettings
from veilmatch.keyholder.key_store import Vault
from veilmatch.keyholder.ledger import Ledger
from veilmatch.service import transport
from veilmatch.service.database import ALLOWANCES, Database
from veilmatch.service.rate_limits import Guard
from veilmatch.shared.protocol.decisions import Decider
from veilmatch.shared.signing import Signer


@contextmanager
def run_keyholder(folder: Path, passphrase: str | None = None) -> Iterator[str]:
    """Serve until the block ends. Yields the address."""
    settings, keys = KeyHolderSettings.load(folder), KeyHolderKeys.load(folder, passphrase)
    with (
        closing(Database.of(folder, settings.role)) as database,
        closing(Database.of(folder, ALLOWANCES, new=None)) as allowances,
    ):
        ledger, vault = Ledger(database, settings.forged_probe_limit), Vault(folder, keys, passphrase)
        failures = Guard(allowances, "failed attempts", settings.failures)
        decider = Decider(Signer(keys.signing_key), failures, settings.reveal_scores)
        services = {service.DESCRIPTOR: [service.KeyHolderService(keys, vault, ledger, decider), vault]}
        with transport.listening(folder, settings, passphrase, database, services) as address:
            yield address


def reinstate(folder: Path, credential: str) -> int:
    """Lift a suspension, whether or not the key holder is running. Returns the forged probes forgotten."""
    settings = KeyHolderSettings.load(folder)
    with closing(Database.of(folder, settings.role)) as database:
        return Ledger(database, settings.forged_probe_limit).reinstate(credential)
