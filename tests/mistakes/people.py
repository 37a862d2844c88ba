"""Mistakes in leaving, in the checks of an enrolment, at doors and in the history."""

from tests.mistakes import in_file

LEAVING = "client/records/test_leaving.py:"
ENROLLING = "client/records/test_enrolling.py:"
HISTORY = "client/records/test_history.py:"
DOORS = "server/test_doors.py:"

# fmt: off
MISTAKES = [
    *in_file(
        "server/services/checking.py",
        ("enrolment-needs-no-check", "check.claim not in accepted", "False", ENROLLING + "key_holders_word"),
        ("refused-check-counts", "if each and each.accepted]", "if each]", ENROLLING + "key_holders_word"),
        ("check-fits-any-template", "request.receipt.body, *about", "*about", ENROLLING + "key_holders_word"),
        ("api-key-takes-a-known-face", "(request.unique or caller.api_key)", "request.unique",
         ENROLLING + "no_second_name"),
        ("check-outlives-an-enrolment", "earlier.stop, state)", "earlier.stop)", ENROLLING + "void_once"),
    ),
    *in_file(
        "server/services/enrollment.py",
        ("anyone-forces", 'check_right(caller, MANAGE, "forcing an enrolment")', "pass", ENROLLING + "only_a_manager"),
        ("unchecked-batch", "expected > len(batch.subjects) or caller.api_key", "False", ENROLLING + "only_a_manager"),
    ),
    *in_file(
        "server/storage/store.py",
        ("leaver-stays-in-groups", "people.memberships(pseudonym, member_tags)", "set()", LEAVING + "passes_nowhere"),
        ("forgotten-name-kept", "None if leaver.forgotten else pseudonym", "pseudonym", LEAVING + "no_file_holds"),
    ),
    *in_file(
        "service/logs.py",
        ("log-has-pseudonyms", "tag_of(each).hex()", "each.hex()", LEAVING + "no_file_holds"),
    ),
    *in_file(
        "server/services/query.py",
        ("door-takes-any-name", "doors.check_subject(", "print(", DOORS + "admits_only"),
        ("door-takes-any-group", "doors.check_group(", "print(", DOORS + "admits_only"),
        ("door-searches-everyone", "probe, among)", "probe)", DOORS + "admits_only"),
    ),
    *in_file(
        "server/doors.py",
        ("desk-changes-groups", "caller.groups or enrolled or", "caller.groups and", DOORS + "cannot_give"),
    ),
    *in_file(
        "keyholder/history.py",
        ("history-has-non-matches", "decision.accepted and connection", "connection", HISTORY + "each_match"),
    ),
    *in_file(
        "service/credentials.py",
        ("key-administers-anywhere", "key.api_key and gateway.may(ADMINISTER)", "key.api_key",
         "gateway/test_people_routes.py:only_through"),
    ),
]
