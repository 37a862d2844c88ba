"""Limits on guessing, kept in a database so that they hold across restarts and replicas.

Each subject, group and credential has an allowance of N an hour. All N can be used at once, and they come back
evenly. A row holds the time at which its allowance will be whole again.
"""

import hashlib
import math
import time
from dataclasses import dataclass

import sqlalchemy as sa

from veilmatch.service.database import Database
from veilmatch.service.tables import allowances
from veilmatch.shared.errors import RateLimitedError
from veilmatch.shared.keys import frame
from veilmatch.v1 import common_pb2

_HOUR = 3_600
_CLOCK_SKEW_SECONDS = 60
_WHOLE_AT = sa.select(allowances.c.key, allowances.c.whole_at).where(
    allowances.c.key.in_([sa.bindparam("first"), sa.bindparam("last")])
)
_USE = sa.text(
    "INSERT INTO allowances (key, whole_at) VALUES (:key, :whole_at) "
    "ON CONFLICT (key) DO UPDATE SET whole_at = excluded.whole_at"
)
_REFUND = sa.text("UPDATE allowances SET whole_at = whole_at - :cost WHERE key = :key")


@dataclass(frozen=True)
class Rates:
    subject: int
    group: int
    credential: int
    searches: int | None = None
    """A credential's searches, which also count among its attempts."""


class RateLimiter:
    """Counts either 'attempts' or 'failed attempts', as `what` says."""

    def __init__(self, database: Database, what: str, rates: Rates) -> None:
        self._database = database
        self._what = what
        self._rates = rates
        self._swept_at = 0.0

    def spend(self, claim: common_pb2.Claim, credential: str, *, count: bool = True) -> None:
        rates = self._allowances(claim, credential)
        keys = list(rates)
        with self._database.write() as connection:
            now = time.time()
            rows = connection.execute(_WHOLE_AT, {"first": keys[0], "last": keys[-1]})
            # No allowance takes over an hour to come back. A later time was written by a clock that was fast.
            stored = {key: at for key, at in rows if at < now + _HOUR + _CLOCK_SKEW_SECONDS}
            after = {key: max(stored.get(key, now), now) + _HOUR / rate for key, (_, rate) in rates.items()}
            worst = max(after, key=after.__getitem__)
            if (wait := after[worst] - _HOUR - now) > 1e-3:
                which, rate = rates[worst]
                raise RateLimitedError(
                    f"this {which}: the limit is {rate:,} an hour; try again in {math.ceil(wait):,} seconds",
                    retry_after=math.ceil(wait),
                )
            if count:
                connection.execute(_USE, [{"key": key, "whole_at": at} for key, at in after.items()])
            if abs(now - self._swept_at) > 60:
                connection.execute(allowances.delete().where(allowances.c.whole_at < now))
                self._swept_at = now

    def refund(self, claim: common_pb2.Claim, credential: str, *, count: bool = True) -> None:
        rates = self._allowances(claim, credential)
        rows = [{"key": key, "cost": count * _HOUR / rate} for key, (_, rate) in rates.items()]
        with self._database.write() as connection:
            connection.execute(_REFUND, rows)

    def forget(self, credential: str) -> None:
        keys = [self._key(kind, credential) for kind in ("credential", "searches")]
        with self._database.write() as connection:
            connection.execute(allowances.delete().where(allowances.c.key.in_(keys)))

    def _allowances(self, claim: common_pb2.Claim, credential: str) -> dict[bytes, tuple[str, int]]:
        """Returns those that a query draws on, each with the words for its refusal and its rate."""
        found = {
            self._key("credential", credential): (f"credential has had too many {self._what}", self._rates.credential)
        }
        if claim.purpose in (common_pb2.PURPOSE_VERIFY_SUBJECT, common_pb2.PURPOSE_VERIFY_MEMBER):
            kind = "subject" if claim.purpose == common_pb2.PURPOSE_VERIFY_SUBJECT else "group"
            key = self._key(kind, claim.collection, claim.pseudonym)
            found[key] = f"{kind} has had too many {self._what}", getattr(self._rates, kind)
        elif self._rates.searches:
            found[self._key("searches", credential)] = "credential has had too many searches", self._rates.searches
        return found

    def _key(self, *whose: str | bytes) -> bytes:
        return hashlib.sha256(frame(self._what, *whose)).digest()
