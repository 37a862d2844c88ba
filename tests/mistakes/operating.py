"""Mistakes in setting up, backing up, restoring and replacing secrets."""

from tests.mistakes import in_file

BACKUPS, RESTORES = "deployment/test_backups.py:", "deployment/test_restores.py:"

# fmt: off
MISTAKES = [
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
        ("key-holders-erasures-ignored", "if id_ > undone}", "if False}", RESTORES + "no_leaver"),
    ),
    *in_file(
        "server/services/enrollment.py",
        ("replaced-face-restored", 'transaction.erasures.record(("subject", collection.id, pseudonym, b""))', "pass",
         RESTORES + "no_leaver"),
        ("replaced-batch-restored", "for each in replaced)", "for each in ())", RESTORES + "no_leaver"),
    ),
    *in_file(
        "keyholder/erasures.py",
        ("erasures-skipped", "if page.after and not", "if False and not", RESTORES + "pages_in_order"),
    ),
]
