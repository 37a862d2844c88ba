"""Puts the server together from its folder."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.galleries import Searcher
from veilmatch.server.matching.cache import GalleryCache
from veilmatch.server.matching.cluster import ClusterScanner
from veilmatch.server.matching.matcher import Matcher
from veilmatch.server.matching.scanning import Scanner
from veilmatch.server.preloading import Preloader
from veilmatch.server.services.assembly import assemble
from veilmatch.server.storage.erasures import record_revocation
from veilmatch.server.storage.keyring import share_secret
from veilmatch.server.storage.reencrypting import reencrypt
from veilmatch.server.storage.store import Store
from veilmatch.server.storage.tables import SERVER, spent_shares
from veilmatch.service import transport
from veilmatch.service.credentials import Credentials
from veilmatch.service.rate_limits import Attempts, Failures
from veilmatch.service.tables import ALLOWANCES
from veilmatch.service.used_once import UsedOnce
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.signing import Signer
from veilmatch.shared.workers import default_workers


@contextmanager
def run_server(folder: Path, passphrase: str | None = None) -> Iterator[str]:
    """Serves until the `with` statement ends. Yields the address."""
    settings, keys = ServerSettings.load(folder), ServerKeys.load(folder, passphrase)
    with ExitStack() as stack:
        database = stack.enter_context(closing(SERVER.open_and_upgrade(SERVER.file(folder), settings.database)))
        with database.write() as connection:
            reencrypted = reencrypt(connection, keys.storage_keys)
        if reencrypted:
            database.scrub()
        allowances = stack.enter_context(closing(ALLOWANCES.open_or_create(ALLOWANCES.file(folder), settings.database)))
        matcher = stack.enter_context(closing(Matcher(settings.workers or default_workers())))
        scanner: Scanner = stack.enter_context(closing(ClusterScanner(at))) if (at := settings.scheduler) else matcher
        failures = Failures(allowances, settings.failures)
        common = (
            Signer(keys.signing_key),
            keys.peer_keys,
            keys.link_keys,
            failures,
            settings.reveal_scores,
        )
        attempts = Attempts(allowances, settings.attempts)
        shares = partial(share_secret, database, Key(keys.storage_key)), UsedOnce(database, spent_shares).spend
        server = Server(*common, attempts, matcher.multiplier, *shares)
        store = Store(database, Key(keys.storage_key))
        searcher = Searcher(scanner, GalleryCache(settings.search_memory * 10**6))
        preloader = Preloader(store, searcher)
        preloader.follow()
        services, chores = assemble(server, store, searcher)
        access = Credentials(database, [attempts, failures], partial(record_revocation, Key(keys.storage_key)))
        yield stack.enter_context(
            transport.listening(
                folder,
                settings,
                passphrase,
                database,
                allowances,
                services,
                access,
                chores=[matcher.kill_hung_workers, preloader.follow, *chores],
            )
        )
