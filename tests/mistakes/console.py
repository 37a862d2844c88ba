"""Mistakes in the console's sessions, forms and pages."""

from tests.mistakes import in_file

GUARDS = "console/test_guards.py:"

# fmt: off
MISTAKES = [
    *in_file(
        "console/admission.py",
        ("console-without-sign-in", "needs != ANYONE and not page.signed_in", "False", GUARDS + "sent_to_sign_in"),
        ("console-without-csrf", "not page.guard().validate()", "False", GUARDS + "own_sessions_token"),
        ("console-repeats-a-form", "recent.get(digest) or recent.setdefault(digest, ", "(",
         GUARDS + "carried_out_once"),
    ),
    *in_file(
        "console/operators.py",
        ("console-never-idle", "now - operator.active_at > IDLE_SECONDS", "False", GUARDS + "session_ends"),
        ("console-session-for-ever", "now - operator.signed_in_at > LONGEST_SECONDS", "False", GUARDS + "session_ends"),
    ),
    *in_file(
        "console/page.py",
        ("console-acts-as-itself", "return self.operator.client", "return self.console", GUARDS + "see_the_operator"),
        ("console-without-escaping", "autoescape=True", "autoescape=False", GUARDS + "no_fault"),
    ),
    *in_file(
        "console/pages/signing_in.py",
        ("console-sign-out-keeps-session", 'page.operators.remove(page.request.session["id"])', "pass",
         GUARDS + "ends_with_signing_out"),
    ),
    *in_file(
        "console/pages/devices.py",
        ("console-revokes-itself", "name == _own(page)", "False", GUARDS + "own_credential"),
    ),
    *in_file(
        "console/pages/photos.py",
        ("console-reads-a-path", 'base64.b64decode(each.rpartition(",")[2])', "each", GUARDS + "path_of_a_photo"),
    ),
]
