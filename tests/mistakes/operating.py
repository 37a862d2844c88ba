"""Mistakes in setting up, backing up, restoring and replacing secrets."""

from tests.mistakes import in_file

BACKUPS, RESTORES = "deployment/test_backups.py:", "deployment/test_restores.py:"
SECRETS, THEFTS = "deployment/test_collection_secrets.py:", "deployment/test_thefts.py:"
SETTING_UP = "deployment/test_setting_up.py:"

# fmt: off
MISTAKES = [
    *in_file(
        "server/services/renaming.py",
        ("rename-misses-a-change", "digest_of(old) != first.digest or old !=", "0 and", SECRETS + "meanwhile"),
        ("made-up-pseudonym-wins", "pair[0].pseudonym != pair[1].pseudonym", "0", SECRETS + "made_up_pseudonym"),
        ("old-secret-restored", "transaction.erasures.record(named(after.name))", "pass", SECRETS + "earlier_backup"),
    ),
    *in_file(
        "client/profile.py",
        ("earlier-secrets-issued", "replace(self, earlier_secrets=())", "replace(self)", SECRETS + "no_issued_profile"),
    ),
    *in_file(
        "deployment/renewal.py",
        ("storage-key-kept", "storage_key=os.urandom(32), ", "", THEFTS + "stolen_server"),
        ("signing-key-kept", "changed(signing_key=os.urandom(32), ", "changed(", THEFTS + "stolen_key_holder"),
    ),
    *in_file(
        "deployment/announcements.py",
        ("any-fingerprint", 'typed != self.fingerprint.replace("-", "")', "False", SETTING_UP + "changed_on_its_way"),
        ("any-signature", "is_signed(_KIND, self.content, self.signature, trusted)", "True", SETTING_UP + "missed"),
    ),
    *in_file(
        "server/restoring.py",
        ("credential-restored", "record.revoke(each)", "pass", RESTORES + "no_credential"),
        ("leaver-imported", "backup.repeat_leavings(changes)", "pass", RESTORES + "no_credential"),
    ),
    *in_file(
        "service/credentials.py",
        ("outlasts-its-issuer", "if caller.until and not", "if False and not", "service/test_credentials.py:outlasts"),
    ),
    *in_file(
        "server/storage/erasures.py",
        ("entries-not-filled", "encrypt(_filled(change),", "encrypt(change.SerializeToString(),", RESTORES + "size_of"),
    ),
    *in_file(
        "shared/ranking.py",
        ("a-chance-for-each-template", "templates > 1 and", "False and", "client/test_thresholds.py:several_templates"),
    ),
    *in_file(
        "deployment/saved_files.py",
        ("backup-in-the-clear", "[locked.model_dump_json()]", "[_FILES.dump_json(files)]", BACKUPS + "no_secret"),
        ("backup-without-a-passphrase", "str:\n    if not (passphrase := os.environ.get(VARIABLE) or ask()):",
         "str:\n    if (passphrase := os.environ.get(VARIABLE) or ask()) is None:", BACKUPS + "neither_saved"),
    ),
    *in_file(
        "deployment/backups.py",
        ("backup-with-replicas-keys", "target, [generations.name])", "target); return {}", BACKUPS + "no_secret"),
        ("lost-database-restored-blind", "None if bring_back else refusal", "None", RESTORES + "an_empty_database"),
        ("shares-outlive-a-loss", "            void_shares(source)\n", "", RESTORES + "a_share_from_before"),
        ("restored-key-holder-believed", "values(whole=False)", "values(whole=True)", RESTORES + "catches_up"),
    ),
    *in_file(
        "server/restoring.py",
        ("looser-threshold-restored", "[max(pair) for", "[pair[0] for", RESTORES + "the_stricter"),
        ("key-holders-erasures-ignored", "if id_ > undone}", "if False}", RESTORES + "no_leaver_and"),
    ),
    *in_file(
        "server/services/enrollment.py",
        ("replaced-face-restored", 'b"") for each in known)', 'b"") for each in ())', RESTORES + "no_leaver_and"),
    ),
    *in_file(
        "keyholder/erasures.py",
        ("erasures-skipped", "if page.after and not", "if False and not", RESTORES + "pages_in_order"),
    ),
]
