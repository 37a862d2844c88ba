"""Puts the server together from its folder."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from veilmatch.server.folder import ServerKeys, ServerSettings
from veilmatch.server.matching.matcher import Matcher
from veilmatch.server.services import enrollment, rotation, verification
from veilmatch.server.services.groups import GroupEnrollment
from veilmatch.server.services.repacking import Repacking
from veilmatch.server.services.search import Scanner, Search
from veilmatch.server.storage.store import Store
from veilmatch.service import transport
from veilmatch.service.database import ALLOWANCES, Database
from veilmatch.service.rate_limits import Guard
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol.decisions import Decider
from veilmatch.shared.protocol.results import Answers
from veilmatch.shared.signing import Signer
from veilmatch.shared.workers import default_workers


@contextmanager
def run_server(folder: Path, passphrase: str | None = None) -> Iterator[str]:
    """Serve until the block ends. Yields the address."""
    settings, keys = ServerSettings.load(folder), ServerKeys.load(folder, passphrase)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database.of(folder, settings.role, settings.database)))
        allowances = stack.enter_context(closing(Database.of(folder, ALLOWANCES, settings.database, new=None)))
        matcher = stack.enter_context(
            closing(Matcher(settings.workers or default_workers(), settings.search_memory * 10**6))
        )
        scanner: Scanner = matcher
        if settings.scheduler:
            from veilmatch.server.matching.cluster import ClusterScanner

            scanner = stack.enter_context(closing(ClusterScanner(settings.scheduler)))
        store, signer = Store(database, Key(keys.sealing_key)), Signer(keys.signing_key)
        decider = Decider(signer, Guard(allowances, "failed attempts", settings.failures), settings.reveal_scores)
        answers = Answers(decider, Guard(allowances, "attempts", settings.attempts), Key(keys.link_key))
        services: transport.Services = {
            enrollment.DESCRIPTOR: [enrollment.EnrollmentService(store), GroupEnrollment(store)],
            verification.DESCRIPTOR: [
                verification.QueryService(store, matcher, answers),
                Search(store, scanner, answers),
            ],
            rotation.DESCRIPTOR: [
                rotation.Rotation(store, signer, keys.keyholder_public_key),
                Repacking(store, signer, keys.keyholder_public_key),
            ],
        }
        yield stack.enter_context(transport.listening(folder, settings, passphrase, database, services))
