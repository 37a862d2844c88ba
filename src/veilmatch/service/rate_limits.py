"""Limits on guessing, kept in a database so that they hold across restarts and replicas.

- Every allowance belongs to one credential, so nothing that a device does is held against another.
- An allowance can be used all at once, and comes back evenly. Its row holds the time at which it will be whole again.
- A match forgives only failures of the same claim, so passing as oneself buys no guesses at another subject.
- An enrolment's comparison with its subject counts as a verification, but forgives nothing. Its comparison with
  everyone is a guess whatever the outcome, and draws on an allowance of its own so that a desk can still verify.
- A match and a non-match read and write the same number of rows.
- A row is deleted once its time has passed. Those that only describe a credential's use are kept by the same rule.
"""

import hashlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum

import sqlalchemy as sa

from veilmatch.service.database import Database
from veilmatch.service.tables import allowances
from veilmatch.shared.errors import RateLimitedError, UnavailableError
from veilmatch.shared.keys import frame
from veilmatch.v1.common_pb2 import (
    PURPOSE_IDENTIFY,
    PURPOSE_NEW_FACE,
    PURPOSE_SAME_PERSON,
    PURPOSE_VERIFY_MEMBER,
    PURPOSE_VERIFY_SUBJECT,
    Claim,
)

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3_600, 86_400, 366 * 86_400
_FORGIVEN_AT_ONCE, _RECENT_SECONDS = 3, 300
_CLOCK_SKEW_SECONDS, _ROUNDING_SECONDS = 60, 1e-3
_OWNER_BYTES = 15
_WHOLE_AT = sa.select(allowances.c.key, allowances.c.whole_at)
_BY_KEYS = _WHOLE_AT.where(allowances.c.key.in_(sa.bindparam("keys", expanding=True)))
_ADD = sa.text(
    "INSERT INTO allowances (key, whole_at) VALUES (:key, :first) "
    "ON CONFLICT (key) DO UPDATE SET whole_at = allowances.whole_at + :count"
)
_STORE = sa.text(
    "INSERT INTO allowances (key, whole_at) VALUES (:key, :whole_at) "
    "ON CONFLICT (key) DO UPDATE SET whole_at = excluded.whole_at"
)


class _Kind(IntEnum):
    """The kinds of row. A row's key is a hash of the credential, its kind, and a hash of what the row is about."""

    CREDENTIAL = 0
    SUBJECT = 1
    GROUP = 2
    SEARCHES = 3
    RECENT_FAILURES = 4
    FORGIVEN = 5
    FINDS = 6
    NEW_FACES = 7
    LAST_USE = 254
    """A row of this kind expires a year after the credential's last call."""
    HOURLY_FAILURES = 255
    """The key of such a row ends in the hour. The row expires a day after that hour, plus a second for each failure."""


_KIND_OF = {
    PURPOSE_VERIFY_SUBJECT: _Kind.SUBJECT,
    PURPOSE_VERIFY_MEMBER: _Kind.GROUP,
    PURPOSE_IDENTIFY: _Kind.SEARCHES,
    PURPOSE_SAME_PERSON: _Kind.SUBJECT,
    PURPOSE_NEW_FACE: _Kind.SEARCHES,
}


@dataclass(frozen=True)
class AttemptRates:
    """What one credential may do in an hour: in all, for each subject, for each group, and in searches."""

    credential: int
    subject: int
    group: int
    searches: int


@dataclass(frozen=True)
class FailureRates:
    """The daily limits on one credential's failures. `ServiceSettings` describes each."""

    credential: int
    subject: int
    forgiven_subject: int
    forgiven_group: int
    finds: int
    larger: Mapping[str, int] = field(default_factory=dict)


@dataclass
class _Allowance:
    key: bytes
    size: int
    period: float
    """The number of seconds in which the whole allowance comes back."""
    owed: float = 0
    """The number of seconds until the allowance is whole again."""

    @property
    def left(self) -> int:
        return max(math.floor((self.period + _ROUNDING_SECONDS - self.owed) * self.size / self.period), 0)

    @property
    def wait(self) -> int:
        return math.ceil(self.owed + self.period / self.size - self.period)

    def use(self, count: int) -> None:
        """Uses up `count` attempts, or gives some back if it is negative."""
        self.owed = max(self.owed + count * self.period / self.size, 0)

    def read(self, whole_at: float, now: float) -> None:
        # No allowance takes longer than its period to come back. A later time was written by a clock that was fast.
        self.owed = whole_at - now if now < whole_at < now + self.period + _CLOCK_SKEW_SECONDS else 0


class _Limiter:
    _what: str
    _period: int

    def __init__(self, database: Database) -> None:
        self._database = database
        self._swept_at = 0.0
        self._noted_at: dict[str, float] = {}

    def spend(self, claim: Claim, credential: str, *, count: bool = True) -> None:
        with self._changing(drawn := self._drawn_on(claim, credential)) as connection:
            if spent := [each for each in drawn if not each.left]:
                raise self._refusal(max(spent, key=lambda each: each.wait), credential)
            for each in drawn:
                each.use(count)
            self._tally(connection, credential, count and claim.purpose != PURPOSE_NEW_FACE)

    def forget(self, credential: str, *, with_use: bool = False) -> None:
        """Makes a credential's allowances whole.

        `with_use` also erases when it was last used, and how often it failed.
        """
        owner = self._owner(credential)
        end = owner + (b"\xff" * 17 if with_use else bytes([_Kind.LAST_USE - 1]))
        self._noted_at.pop(credential, None)
        with self._database.write() as connection:
            connection.execute(allowances.delete().where(allowances.c.key.between(owner, end)))

    def note_use(self, *credentials: str) -> None:
        """Records that these credentials were used just now. Only `Failures` does, so each service records it once."""

    def use_of(self, credentials: Iterable[str]) -> dict[str, tuple[int, int]]:
        """Returns when each of these credentials was last used, or 0, and its failed attempts of the last day."""
        names, now = {self._owner(each): each for each in credentials}, time.time()
        last_used, failures = Counter[str](), Counter[str]()
        for row in self._database.lookup(_WHOLE_AT.where(allowances.c.whole_at > now)):
            key, ends = row.key, row.whole_at
            name, kind = names.get(key[:_OWNER_BYTES], ""), key[_OWNER_BYTES]
            if kind == _Kind.LAST_USE:
                last_used[name] = int(ends) - _YEAR
            elif kind == _Kind.HOURLY_FAILURES and (bare := _end_of(int.from_bytes(key[_OWNER_BYTES + 1 :]))) > now:
                failures[name] += round(ends - bare)
        return {name: (last_used[name], max(failures[name], 0)) for name in names.values()}

    def _tally(self, connection: sa.Connection, credential: str, count: int) -> None:
        """Adds to the hourly count of failures, which only `Failures` keeps."""

    def limited(self, credentials: Iterable[str]) -> dict[str, list[str]]:
        """Returns, in words, the limits that each of these credentials has reached. Those with none are left out."""
        names, now, spent = {self._owner(each): each for each in credentials}, time.time(), Counter[tuple[str, int]]()
        for row in self._database.lookup(_WHOLE_AT.where(allowances.c.whole_at > now)):
            name, kind = names.get(row.key[:_OWNER_BYTES], ""), row.key[_OWNER_BYTES]
            if name and (size := self._sizes(name).get(kind)):
                (allowance := _Allowance(row.key, size, self._period)).read(row.whole_at, now)
                spent[name, kind] += not allowance.left
        found = defaultdict(list)
        for (name, kind), count in sorted((+spent).items()):
            found[name].append(self._describe_limit(kind, f"{count:,}", "s" * (count > 1)))
        return found

    def _sizes(self, credential: str) -> dict[int, int]:
        """Returns the size of each kind of allowance that can refuse a query."""
        raise NotImplementedError

    def _drawn_on(self, claim: Claim, credential: str) -> list[_Allowance]:
        sizes = self._sizes(credential)
        drawn = [self._allowance(credential, _Kind.CREDENTIAL, sizes[_Kind.CREDENTIAL])]
        if (kind := _KIND_OF.get(claim.purpose)) and kind in sizes:
            about = () if kind is _Kind.SEARCHES else (claim.collection, claim.pseudonym)
            drawn.append(self._allowance(credential, kind, sizes[kind], *about))
        return drawn

    @contextmanager
    def _changing(self, some: list[_Allowance]) -> Iterator[sa.Connection]:
        """Reads the allowances, and stores them unless the `with` body raises, all in one transaction."""
        with self._database.write() as connection:
            now, rows = time.time(), connection.execute(_BY_KEYS, {"keys": [each.key for each in some]})
            stored = {row.key: row.whole_at for row in rows}
            for each in some:
                each.read(stored.get(each.key, now), now)
            yield connection
            connection.execute(_STORE, [{"key": each.key, "whole_at": now + each.owed} for each in some])
            if abs(now - self._swept_at) > 60:
                connection.execute(allowances.delete().where(allowances.c.whole_at < now))
                self._swept_at = now

    def _refusal(self, spent: _Allowance, credential: str) -> RateLimitedError:
        kind, daily = spent.key[_OWNER_BYTES], self._period == _DAY
        larger = ", and the setting `larger_budgets` is for a credential that serves many people"
        return RateLimitedError(
            f"this credential has had too many {self._describe_limit(kind, 'this')}: the limit is {spent.size:,} "
            f"{'a day' if daily else 'an hour'}; try again in {spent.wait:,} seconds. An administrator can run "
            f"`veilmatch access lift {credential}`{larger * (daily and kind in (_Kind.CREDENTIAL, _Kind.NEW_FACES))}",
            retry_after=spent.wait,
        )

    def _describe_limit(self, kind: int, which: str, plural: str = "") -> str:
        if kind in (_Kind.SUBJECT, _Kind.GROUP):
            return f"{self._what} for {which} {_Kind(kind).name.lower()}{plural}"
        return {_Kind.SEARCHES: "searches", _Kind.NEW_FACES: "new faces"}.get(_Kind(kind), self._what)

    def _allowance(self, credential: str, kind: _Kind, size: int, *about: str | bytes | int) -> _Allowance:
        key = self._owner(credential) + bytes([kind]) + hashlib.sha256(frame(*about)).digest()[:16]
        return _Allowance(key, size, size * _RECENT_SECONDS if kind is _Kind.RECENT_FAILURES else self._period)

    def _owner(self, credential: str) -> bytes:
        return hashlib.sha256(frame(self._what, credential)).digest()[:_OWNER_BYTES]


class Attempts(_Limiter):
    """The server counts every query here, whatever its outcome."""

    _what, _period = "attempts", _HOUR

    def __init__(self, database: Database, rates: AttemptRates) -> None:
        super().__init__(database)
        self._rates = rates

    def _sizes(self, credential: str) -> dict[int, int]:
        return {
            _Kind.CREDENTIAL: self._rates.credential,
            _Kind.SUBJECT: self._rates.subject,
            _Kind.GROUP: self._rates.group,
            _Kind.SEARCHES: self._rates.searches,
        }


class Failures(_Limiter):
    """Whoever will see an outcome counts the query here as failed, and calls `refund` once the outcome is known."""

    _what, _period = "failed attempts", _DAY

    def __init__(self, database: Database, rates: FailureRates) -> None:
        super().__init__(database)
        self._rates = rates

    def refund(self, claim: Claim, credential: str, *, count: bool = True, found: bytes = b"") -> None:
        """A match takes back its own failure and the last few. A non-match is noted as one that may be forgiven.

        A search that has `found` one subject too often stays a failure, and forgives nothing. Refusing it would be too
        late, since its client has seen the hits.
        """
        if claim.purpose == PURPOSE_NEW_FACE:
            return
        rates, drawn = self._rates, self._drawn_on(claim, credential)
        about, who = (claim.purpose, claim.collection), claim.pseudonym or found
        daily = rates.forgiven_subject
        if claim.purpose == PURPOSE_VERIFY_MEMBER:  # Nobody knows which member came, so the members share one number.
            daily = max(rates.forgiven_group, rates.forgiven_group * drawn[0].size // rates.credential)
        recent = self._allowance(credential, _Kind.RECENT_FAILURES, _FORGIVEN_AT_ONCE, *about, claim.pseudonym)
        forgiven = self._allowance(credential, _Kind.FORGIVEN, daily, *about, who)
        finds = self._allowance(credential, _Kind.FINDS, rates.finds, *about, who)
        with self._changing([*drawn, recent, forgiven, finds]) as connection:
            self._tally(connection, credential, -count)
            if not count:
                recent.owed = min(recent.owed + _RECENT_SECONDS * (claim.purpose != PURPOSE_SAME_PERSON), recent.period)
            elif finds.left:
                finds.use(claim.purpose == PURPOSE_IDENTIFY)
                forgiven.use(earlier := min(recent.size - recent.left, forgiven.left))
                recent.owed = 0
                for each in drawn:
                    each.use(-1 - earlier)

    def _sizes(self, credential: str) -> dict[int, int]:
        daily = self._rates.larger.get(credential, self._rates.credential)
        return {_Kind.CREDENTIAL: daily, _Kind.SUBJECT: self._rates.subject, _Kind.NEW_FACES: daily}

    def _drawn_on(self, claim: Claim, credential: str) -> list[_Allowance]:
        if claim.purpose == PURPOSE_NEW_FACE:
            return [self._allowance(credential, _Kind.NEW_FACES, self._sizes(credential)[_Kind.NEW_FACES])]
        return super()._drawn_on(claim, credential)

    def note_use(self, *credentials: str) -> None:
        """Records each credential's use at most once a minute. If that write fails, the call still goes on."""
        now = time.time()
        if due := [each for each in credentials if abs(now - self._noted_at.get(each, 0)) > _MINUTE]:
            self._noted_at.update(dict.fromkeys(due, now))
            rows = [{"key": self._owner(each) + bytes([_Kind.LAST_USE]), "whole_at": now + _YEAR} for each in due]
            with suppress(UnavailableError), self._database.write() as connection:
                connection.execute(_STORE, rows)

    def _tally(self, connection: sa.Connection, credential: str, count: int) -> None:
        hour = int(time.time() // _HOUR)
        key = self._owner(credential) + bytes([_Kind.HOURLY_FAILURES]) + hour.to_bytes(8)
        connection.execute(_ADD, {"key": key, "first": _end_of(hour) + count, "count": int(count)})


def _end_of(hour: int) -> int:
    return (hour + 1) * _HOUR + _DAY


Limiter = Attempts | Failures
