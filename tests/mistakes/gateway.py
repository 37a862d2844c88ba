"""Mistakes in the gateway's limits, its health and its decision log."""

from tests.mistakes import in_file

BODIES, HEALTH, LISTENING = (f"gateway/test_{each}.py:" for each in ("bodies", "health", "listening"))
TURNS = "gateway/test_turns.py:"

# fmt: off
MISTAKES = [
    *in_file(
        "gateway/reading.py",
        ("values-not-counted", "            limits.check_values(commas, marks)\n", "", BODIES + "too_many_values"),
    ),
    *in_file(
        "gateway/turns.py",
        ("one-key-takes-every-photo-thread", "anyio.Semaphore(1)", "anyio.Semaphore(64)", TURNS + "photos"),
        ("one-key-takes-all-the-room", "Room(BODY_BYTES)", "Room(_BYTES_IN_ALL)", TURNS + "one_keys_bodies"),
        ("bodies-without-a-bound", "Room(_BYTES_IN_ALL)", "Room(2**40)", TURNS + "all_keys"),
    ),
    *in_file(
        "gateway/connections.py",
        ("headers-without-a-deadline", "time.monotonic() + HEADER_SECONDS)", "math.inf)", LISTENING + "never_end"),
    ),
    *in_file(
        "gateway/decision_log.py",
        ("decision-lost", 'raise NotRecordedError(f"{_CANNOT_WRITE}: {error.strerror}") from None', "pass",
         HEALTH + "cannot_be_logged"),
    ),
]
