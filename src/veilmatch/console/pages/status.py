"""The state of the services, and what needs someone's attention."""

from importlib.metadata import version

from starlette.responses import Response

from veilmatch import Collection
from veilmatch.console.admission import SIGNED_IN, Section
from veilmatch.console.page import CREDENTIALS, Page
from veilmatch.shared.access import MANAGE

section = Section("status")


@section.page("/status", SIGNED_IN)
def status(page: Page) -> Response:
    client, operator, services = page.client, page.operator, page.console.services()
    collections, credentials = None, []
    if not any(services.values()):
        operator.collections = client.collections()
        if operator.collection not in operator.collections:
            operator.collection = min(operator.collections, default=None)
        collections = [(each, _counts(page, each)) for each in page.opened(operator.collections)]
        credentials = client.credentials() if page.may(CREDENTIALS) else []
    return page.render(
        "status",
        services=services,
        collections=collections,
        limited=[each for each in credentials if each.limited],
        unfinished=[each for each in credentials if each.unfinished_at],
        version=version("veilmatch"),
    )


def _counts(page: Page, collection: Collection) -> dict[str, object] | None:
    if not page.may(MANAGE):
        return None
    groups = list(map(collection.group, collection.groups()))
    return {
        "people": collection.people(limit=1).total,
        "groups": len(groups),
        "stopped": [each.name for each in groups if each.stopped],
        "history_days": collection.history_days(),
    }
