"""Lists the objects that answer the server's calls, and the chores that they need."""

from veilmatch.server.galleries import Searcher
from veilmatch.server.services import (
    checking,
    enrollment,
    groups,
    inspection,
    people,
    query,
    renaming,
    repacking,
    rotation,
    sealed,
    submission,
)
from veilmatch.server.services.erasures import ErasureExport
from veilmatch.server.storage.store import Store
from veilmatch.service.transport import Services
from veilmatch.service.watching import Chore
from veilmatch.shared.protocol.parties import Server


def assemble(server: Server, store: Store, searcher: Searcher) -> tuple[Services, list[Chore]]:
    submissions, repackings = submission.Submissions(server, store), repacking.Repacking(server, store)
    checks = checking.Checking(server, store, searcher, submissions)
    services: Services = {
        enrollment.DESCRIPTOR: [
            enrollment.EnrollmentService(store, submissions, checks),
            checks,
            groups.GroupEnrollment(store, submissions),
            submissions,
        ],
        people.DESCRIPTOR: [people.PeopleService(store)],
        query.DESCRIPTOR: [query.QueryService(server, store, searcher)],
        renaming.DESCRIPTOR: [renaming.RenamingService(store)],
        sealed.DESCRIPTOR: [sealed.SealedService(server)],
        rotation.DESCRIPTOR: [
            rotation.Rotation(server, store),
            repackings,
            inspection.Inspection(server, store),
            ErasureExport(server, store),
        ],
    }
    waiting = (submissions.waiting, repackings.begun, repackings.unapproved)
    return services, [store.end_overdue, *(each.forget_overdue for each in waiting)]
