"""Mistakes that would let an audit miss a leak."""

from tests.mistakes import in_file

PROTOCOL = "evaluation/exchanges/test_protocol_audit.py:"

# fmt: off
MISTAKES = [
    *in_file(
        "evaluation/exchanges/threat_model.py",
        ("audit-allows-the-server-all", "party == TIMES or", "party in (TIMES, SERVER) or", PROTOCOL + "a_new_field"),
    ),
    *in_file(
        "evaluation/reports/protocol.py",
        ("audit-without-a-control", "return found + [", "return found + 0 * [", PROTOCOL + "misses_its_control"),
    ),
]
