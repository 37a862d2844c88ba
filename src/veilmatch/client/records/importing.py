"""Enrolling everyone in a file. Whoever must not be enrolled as they stand is passed over, with a warning."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

from veilmatch.client import access, people
from veilmatch.client.bulk import BulkEnrollment
from veilmatch.client.records import directory
from veilmatch.client.records.details import Changes, Details
from veilmatch.client.records.enrolling import Enroller
from veilmatch.client.records.leaving import Departures
from veilmatch.client.session import OnProgress
from veilmatch.shared import limits
from veilmatch.shared.access import MANAGE
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import DuplicateError, MismatchError
from veilmatch.shared.pseudonyms import check_visible, clean_name, folded
from veilmatch.v1.enrollment_pb2 import Record

_FORCE = "--force (`force=True`) takes them as they are"


def enroll_all(
    enroller: Enroller,
    everyone: Mapping[str, Floats],
    changes: Mapping[str, Changes],
    workers: int,
    progress: OnProgress,
    *,
    bring_back: bool,
) -> dict[str, int]:
    """Enrols many people, in batches where it can.

    The services do not compare a batch's samples, so whoever needs that check is enrolled singly.
    """
    keys, own = enroller.keys, access.own(enroller.keys.session)
    names = {keys.pseudonyms.hide("subject", name): name for name in everyone}
    known = {names[each] for each in names.keys() & people.enrolled(keys, list(names))}
    new = [check_visible(name) for name in everyone if name not in known]
    for each in set(changes.values()):
        each.details(Details())
    new = new if bring_back else Departures(keys).passing_over(new)
    new = new if enroller.force else _without_look_alikes(enroller, new)
    wanted = {
        name: everyone[name][: limits.TEMPLATES_PER_SUBJECT] for name in (*new, *sorted(known) * enroller.replace)
    }
    singly = [
        name
        for name, rows in wanted.items()
        if not enroller.force and (name in known or own.api_key or (len(rows) > 1 and not own.may(MANAGE)))
    ]
    groups, apart = people.groups_with_templates(keys), set(singly)

    def record_of(name: str) -> Record:
        return directory.record_of(keys, name, changes[name], enrolled=name in known, groups=groups)

    batched = {name: rows for name, rows in wanted.items() if name not in apart}
    bulk = BulkEnrollment(keys, enroller.protector, record_of, replace=enroller.replace, force=enroller.force)
    bulk.run(batched, workers, lambda done, _: progress(done, len(wanted)))
    refused = []
    for done, name in enumerate(singly, len(batched) + 1):
        try:
            enroller.enroll(name, wanted[name], changes[name])
        except (MismatchError, DuplicateError):
            refused.append(name)
        progress(done, len(wanted))
    _warn(refused, "passed over {}, whose samples do not fit who is enrolled")
    return {name: len(rows) for name, rows in wanted.items() if name not in refused}


def _without_look_alikes(enroller: Enroller, names: Sequence[str]) -> list[str]:
    enrolled, times = directory.look_alikes(enroller.keys, names), Counter(map(folded, names))
    alike = {
        name: None for name in names if set(enrolled.get(name, ())) - {clean_name(name)} or times[folded(name)] > 1
    }
    _warn(
        list(alike), "passed over {}, whose names differ from another only in case, spaces or letters that look alike"
    )
    return [name for name in names if name not in alike]


def _warn(names: Sequence[str], text: str) -> None:
    if names:
        warnings.warn(f"{text.format(people.listed(names))}; {_FORCE}", stacklevel=4)
