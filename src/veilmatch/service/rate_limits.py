"""Limits on guessing, kept in a database so that they hold across restarts and replicas.

- Every allowance belongs to one credential, so nothing that a device does is held against another.
- An allowance can be used all at once, and comes back evenly. Its row holds the time at which it will be whole again.
- A match forgives only failures of the same claim, so passing as oneself buys no guesses at another subject.
- A match and a non-match read and write the same number of rows.
"""

import hashlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum

import sqlalchemy as sa

from veilmatch.service.database import Database
from veilmatch.service.tables import allowances
from veilmatch.shared.errors import RateLimitedError
from veilmatch.shared.keys import frame
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, PURPOSE_VERIFY_MEMBER, PURPOSE_VERIFY_SUBJECT, Claim

_HOUR, _DAY = 3_600, 86_400
_FORGIVEN_AT_ONCE, _RECENT_SECONDS = 3, 300
_CLOCK_SKEW_SECONDS, _ROUNDING_SECONDS = 60, 1e-3
_OWNER_BYTES = 15
_WHOLE_AT = sa.select(allowances.c.key, allowances.c.whole_at)
_OF_KEYS = _WHOLE_AT.where(allowances.c.key.in_(sa.bindparam("keys", expanding=True)))
_STORE = sa.text(
    "INSERT INTO allowances (key, whole_at) VALUES (:key, :whole_at) "
    "ON CONFLICT (key) DO UPDATE SET whole_at = excluded.whole_at"
)


class _Kind(IntEnum):
    """A row's key is a hash of the credential, one of these, and a hash of what the row is about."""

    CREDENTIAL = 0
    SUBJECT = 1
    GROUP = 2
    SEARCHES = 3
    RECENT_FAILURES = 4
    FORGIVEN = 5
    FINDS = 6


_KIND_OF = {
    PURPOSE_VERIFY_SUBJECT: _Kind.SUBJECT,
    PURPOSE_VERIFY_MEMBER: _Kind.GROUP,
    PURPOSE_IDENTIFY: _Kind.SEARCHES,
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
    """What one credential may do in a day. The settings describe each."""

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
    """The seconds in which all of it comes back."""
    owed: float = 0
    """The seconds until it is whole."""

    @property
    def left(self) -> int:
        return max(math.floor((self.period + _ROUNDING_SECONDS - self.owed) * self.size / self.period), 0)

    @property
    def wait(self) -> int:
        return math.ceil(self.owed + self.period / self.size - self.period)

    def use(self, count: int) -> None:
        """A negative count gives back."""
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

    def spend(self, claim: Claim, credential: str, *, count: bool = True) -> None:
        with self._changing(drawn := self._drawn_on(claim, credential)):
            if spent := [each for each in drawn if not each.left]:
                raise self._refusal(max(spent, key=lambda each: each.wait), credential)
            for each in drawn:
                each.use(count)

    def forget(self, credential: str) -> None:
        owner = self._owner(credential)
        with self._database.write() as connection:
            connection.execute(allowances.delete().where(allowances.c.key.between(owner, owner + b"\xff")))

    def limited(self, credentials: Iterable[str]) -> dict[str, list[str]]:
        """Says, for each of these credentials that would now be refused something, what it has had too many of."""
        names, now, spent = {self._owner(each): each for each in credentials}, time.time(), Counter[tuple[str, int]]()
        for row in self._database.lookup(_WHOLE_AT.where(allowances.c.whole_at > now)):
            name, kind = names.get(row.key[:_OWNER_BYTES], ""), row.key[_OWNER_BYTES]
            if name and (size := self._sizes(name).get(kind)):
                (allowance := _Allowance(row.key, size, self._period)).read(row.whole_at, now)
                spent[name, kind] += not allowance.left
        found = defaultdict(list)
        for (name, kind), count in sorted((+spent).items()):
            found[name].append(self._words(kind, f"{count:,}", "s" * (count > 1)))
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
    def _changing(self, some: list[_Allowance]) -> Iterator[None]:
        """Reads the allowances, and stores them unless the block raises, all in one transaction."""
        with self._database.write() as connection:
            now, rows = time.time(), connection.execute(_OF_KEYS, {"keys": [each.key for each in some]})
            stored = {row.key: row.whole_at for row in rows}
            for each in some:
                each.read(stored.get(each.key, now), now)
            yield
            connection.execute(_STORE, [{"key": each.key, "whole_at": now + each.owed} for each in some])
            if abs(now - self._swept_at) > 60:
                connection.execute(allowances.delete().where(allowances.c.whole_at < now))
                self._swept_at = now

    def _refusal(self, spent: _Allowance, credential: str) -> RateLimitedError:
        kind, daily = spent.key[_OWNER_BYTES], self._period == _DAY
        larger = ", and the setting `larger_budgets` is for a credential that serves many people"
        return RateLimitedError(
            f"this credential has had too many {self._words(kind, 'this')}: the limit is {spent.size:,} "
            f"{'a day' if daily else 'an hour'}; try again in {spent.wait:,} seconds. An administrator can run "
            f"`veilmatch access lift {credential}`{larger * (daily and kind == _Kind.CREDENTIAL)}",
            retry_after=spent.wait,
        )

    def _words(self, kind: int, which: str, plural: str = "") -> str:
        if kind in (_Kind.SUBJECT, _Kind.GROUP):
            return f"{self._what} for {which} {_Kind(kind).name.lower()}{plural}"
        return "searches" if kind == _Kind.SEARCHES else self._what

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
        rates, drawn = self._rates, self._drawn_on(claim, credential)
        about, who = (claim.purpose, claim.collection), claim.pseudonym or found
        daily = rates.forgiven_subject
        if claim.purpose == PURPOSE_VERIFY_MEMBER:  # Nobody knows which member came, so the members share one number.
            daily = max(rates.forgiven_group, rates.forgiven_group * drawn[0].size // rates.credential)
        recent = self._allowance(credential, _Kind.RECENT_FAILURES, _FORGIVEN_AT_ONCE, *about, claim.pseudonym)
        forgiven = self._allowance(credential, _Kind.FORGIVEN, daily, *about, who)
        finds = self._allowance(credential, _Kind.FINDS, rates.finds, *about, who)
        with self._changing([*drawn, recent, forgiven, finds]):
            if not count:
                recent.owed = min(recent.owed + _RECENT_SECONDS, recent.period)
            elif finds.left:
                finds.use(claim.purpose == PURPOSE_IDENTIFY)
                forgiven.use(earlier := min(recent.size - recent.left, forgiven.left))
                recent.owed = 0
                for each in drawn:
                    each.use(-1 - earlier)

    def _sizes(self, credential: str) -> dict[int, int]:
        rates = self._rates
        return {_Kind.CREDENTIAL: rates.larger.get(credential, rates.credential), _Kind.SUBJECT: rates.subject}


Limiter = Attempts | Failures
