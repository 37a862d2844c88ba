import time

import pytest

from veilmatch import InvalidInputError
from veilmatch.cli.times import read_until


@pytest.fixture(autouse=True)
def _in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2031-03-04", "2031-03-04T23:59:59+01:00"),
        (" 4 July 2031 ", "2031-07-04T23:59:59+02:00"),
        ("31.03.2031", "2031-03-31T23:59:59+02:00"),
        ("2031-03-04 UTC", "2031-03-04T23:59:59+00:00"),
        ("2031-03-04 -05:00", "2031-03-04T23:59:59-05:00"),
        ("2031-03-04 00:00", "2031-03-04T00:00:00+01:00"),
        ("2031-03-04 23:00", "2031-03-04T23:00:00+01:00"),
        ("March 4, 2031 6pm", "2031-03-04T18:00:00+01:00"),
        ("2031-03-04T18:00:07Z", "2031-03-04T18:00:07+00:00"),
        ("2031-03-04T18:00:07-03:30", "2031-03-04T18:00:07-03:30"),
        ("2031-03-04 18:00 UTC+2", "2031-03-04T18:00:00+02:00"),
        ("2031-10-26 02:30 +0100", "2031-10-26T02:30:00+01:00"),
    ],
)
def test_a_time_is_read_as_it_was_meant_and_said_aloud(text, meant, capsys):
    assert read_until(text).isoformat() == meant
    assert f"2031, {meant[11:19]} {meant[19:].replace(':', '')}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((each, "more than one day") for each in ("03/04/2031", "March 2031", "2031")),
        *((each, "no year") for each in ("", "tomorrow", "18:00", "31-03-04", "4 March 31 18:00 +0200")),
        *((each, "clocks change") for each in ("2031-10-26 02:30", "2031-03-30 02:30")),
        *((each, "UTC or an offset") for each in ("2031-03-04 18:00 CST", "2031-03-04 18:00 EST+5")),
        *((each, "not a date") for each in ("2031-02-30", "2031-03-04 18:00 +99:00", "1924992000", "9" * 400)),
    ],
    ids=lambda each: each[:24],
)
def test_what_is_ambiguous_or_no_time_is_refused(text, words):
    with pytest.raises(InvalidInputError, match=words):
        read_until(text)
