"""Mistakes in credentials, rights and limits."""

from tests.mistakes import in_file

ACCESS = "service/test_access.py:"
CREDENTIALS = "service/test_credentials.py:"
LIMITS = "service/test_rate_limits.py:"

# fmt: off
MISTAKES = [
    *in_file(
        "service/rate_limits.py",
        ("one-budget-for-all-devices", "frame(self._what, credential)", "frame(self._what)", LIMITS + "at_another"),
        ("any-failure-forgiven", "_FORGIVEN_AT_ONCE, *about, claim.pseudonym)", "_FORGIVEN_AT_ONCE)",
         LIMITS + "at_anything_else"),
        ("forgiven-twice", "recent.owed = 0", "pass", LIMITS + "only_once"),
        ("forgiven-without-bound", "recent.left, forgiven.left)", "recent.left, 9)", LIMITS + "daily_bound"),
        ("finds-not-limited", "elif finds.left:", "else:", LIMITS + "keep_finding"),
    ),
    *in_file(
        "client/fitting/calibration.py",
        ("small-cohort-not-extrapolated", "max(threshold, float(extended", "min(threshold, float(extended",
         "client/fitting/test_calibration.py:extrapolated"),
        ("calibration-lost-at-1", "(1 - before), after, 1)", "(1 - before), new, 1)",
         "client/test_thresholds.py:1_and_back"),
    ),
    *in_file(
        "service/authorisation.py",
        ("rights-not-checked", "not set(self.rights) & set(caller.rights)", "False", ACCESS + "every_rpc_is_denied"),
        ("scope-not-checked", "not covers(caller, target.collection)", "False", ACCESS + "every_rpc_is_denied"),
        ("limited-credential-acts-on-all", "Scope.EVERY_COLLECTION and caller.collections",
         "Scope.EVERY_COLLECTION and False", ACCESS + "every_rpc_is_denied"),
    ),
    *in_file(
        "service/credentials.py",
        ("revoked-credential-accepted", "why := ended(found[0])", "why := None", ACCESS + "every_rpc_is_denied"),
    ),
    *in_file(
        "client/access.py",
        ("one-token-for-both-services", "token=new_token())", "token=one) for one in [new_token()]",
         ACCESS + "a_token_of_its_own_and_refuses_the_others"),
        ("one-api-token-for-both-services", '"API key", role, ', '"API key", ',
         ACCESS + "a_token_of_its_own_and_refuses_the_others"),
    ),
    *in_file(
        "client/session.py",
        ("any-public-key", "if key.key_id != key_id:", "if False:", "client/test_session.py:another_id"),
    ),
    *in_file(
        "service/credentials.py",
        ("api-key-needs-no-gateway", "gateway_token or access.is_of_an_api_key(token)", "gateway_token",
         CREDENTIALS + "only_with_a_live_gateway"),
        ("revoked-gateway-serves", "why := ended(gateway := _parsed(rows)[0])",
         "why := not (gateway := _parsed(rows)[0])", CREDENTIALS + "only_with_a_live_gateway"),
        ("api-key-is-its-own-gateway", "not rows or access.is_of_an_api_key(token)", "not rows",
         CREDENTIALS + "who_may_be_a_gateway"),
        ("door-is-a-gateway", "not rows[0].carries_keys", "False", CREDENTIALS + "who_may_be_a_gateway"),
        ("gateway-for-any-collection", "shared or key.collections", "key.collections",
         CREDENTIALS + "its_gateways_collections"),
        ("gateway-for-other-collections", "gateway.collections and not shared", "False",
         CREDENTIALS + "its_gateways_collections"),
        ("api-key-administers", "key.api_key and gateway", "gateway", CREDENTIALS + "never_administers"),
        ("last-administrator-expires", "(each.until or ", "(", CREDENTIALS + "never_expires_must_remain"),
    ),
    *in_file(
        "service/admission.py",
        ("call-outlives-its-gateway", "{call.token_digest, call.gateway_digest}", "{call.token_digest}",
         CREDENTIALS + "running_calls_end"),
    ),
    *in_file(
        "shared/access.py",
        ("credential-never-expires", "credential.until <= datetime.now(UTC)", "False", CREDENTIALS + "expire_at_both"),
    ),
    *in_file(
        "client/access.py",
        ("whole-secret-unasked", "not (credential.collections or all_collections)", "False",
         CREDENTIALS + "the_whole_secret"),
        ("packer-reads-names", "if not needs_secrets:", "if False:", CREDENTIALS + "packer_holds_no_secret"),
    ),
]
