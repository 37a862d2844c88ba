"""Reads the TIME of `--until` and `--since` as people type it."""

import re
from datetime import datetime, timedelta, timezone

from dateutil import parser

from veilmatch.cli import output
from veilmatch.shared.errors import InvalidInputError

_ZONE = re.compile(r"(?i)(?:Z|UTC|GMT|(?:UTC|GMT|\s|(?<=:\d\d)|(?=\+))([+-])(\d\d?)(?::?([0-5]\d))?)$")
"""The parser would take UTC+2 for two hours behind UTC, and the offset of a date alone for a time of day."""


def read_until(text: str) -> datetime:
    """Reads the time of --until. A date alone means the end of that day."""
    return _read(text, "--until", whole_day=True)


def read_since(text: str, option: str = "--since") -> datetime:
    """Reads the time at which a span begins. A date alone means the start of that day."""
    return _read(text, option, whole_day=False)


def local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %z}"


def _read(text: str, option: str, *, whole_day: bool) -> datetime:
    """Reads a time, and tells the user how it was read. A time without a zone is in this machine's."""
    try:
        moment = _moment(text.strip(), whole_day)
        zoned = moment if moment.tzinfo else moment.astimezone()
    except (ValueError, ArithmeticError) as error:
        fault = error if isinstance(error, InvalidInputError) else "it is not a date that can be read"
        raise InvalidInputError(
            f"cannot use {option} {text[:60]!r}: {fault}; write it like 2031-03-31, '31 March 2031 18:00' or "
            "'2031-03-31 18:00 +02:00'"
        ) from None
    whose = "" if moment.tzinfo else ", in this machine's time zone"
    output.notice(f"Read {option} as {zoned:%A %d %B %Y, %H:%M:%S %z}{whose}.")
    return zoned


def _moment(text: str, whole_day: bool) -> datetime:
    zone = None
    if found := _ZONE.search(text):
        sign, hours, minutes = found.groups("0")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        text, zone = text[: found.start()], timezone(-offset if sign == "-" else offset)
    if not (year := re.search(r"\d{4}", text)):
        raise InvalidInputError("it has no year of four digits")
    # The parser guesses whatever is left open. So the text is read twice, with opposite guesses.
    early: datetime = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_no_zone)
    late: datetime = parser.parse(text, default=datetime(2004, 3, 3, 23), tzinfos=_no_zone, dayfirst=year.start() > 0)
    if early.date() != late.date():
        raise InvalidInputError("it could be more than one day")
    moment = (early if early == late or not whole_day else late.replace(minute=59, second=59)).replace(tzinfo=zone)
    if moment.timestamp() != moment.replace(fold=1).timestamp():
        raise InvalidInputError("the clocks change at that time, so it needs an offset")
    return moment


def _no_zone(name: str | None, offset: int | None) -> None:
    if name or offset is not None:  # CST, for one, is the name of three zones.
        raise InvalidInputError("its zone must be UTC or an offset, and come last")
