"""`keys rotate|destroy|lock|unlock`."""

import os
import sys

import typer

from veilmatch.cli import options, output, progress_bars
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group("Rotate the encryption key, and lock secret files.", "keys rotate")


@commands.command(epilog=options.example("keys rotate"))
def rotate(profile: options.Profile = None, as_json: options.Json = False) -> None:
    """Move every encrypted template and group to a new key.

    Nobody enrols again, no party sees a template, and queries go on meanwhile. If it is interrupted, run it again.
    """
    with options.connect(profile) as client, progress_bars.progress_bar("Moving to the new key") as progress:
        generation = client.rotate_keys(progress=progress)
    output.result(
        as_json,
        {"generation": generation},
        f"Everything is now under key {generation}. Back up the key holder's folder and the server's, then run "
        "`veilmatch keys destroy`.",
    )


@commands.command(epilog=options.example("keys destroy --yes"))
def destroy(yes: options.Yes = False, profile: options.Profile = None, as_json: options.Json = False) -> None:
    """Have the key holder delete the keys that a rotation has replaced."""
    question = "Backups of the server from before the last rotation will become unreadable. Destroy the old keys?"
    output.confirm(yes, question, "nothing was destroyed; pass --yes, which makes older backups unreadable")
    with options.connect(profile) as client:
        destroyed = client.destroy_old_keys()
    lines = [f"Destroyed key {number}." for number in destroyed]
    output.result(as_json, {"destroyed": destroyed}, *lines or ["There is no old key to destroy."])


@commands.command(epilog=options.example("keys lock deploy/keyholder"))
def lock(folder: options.RoleFolder, as_json: options.Json = False) -> None:
    """Encrypt a folder's secret files under a passphrase, or change it.

    It is asked for, or read from VEILMATCH_NEW_PASSPHRASE. Other commands ask too, or read VEILMATCH_PASSPHRASE.
    """
    from veilmatch.deployment import passphrases

    old, new = options.passphrase_of(folder), os.environ.get("VEILMATCH_NEW_PASSPHRASE")
    if not new and sys.stdin.isatty():
        new = typer.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True)
    if not new:
        raise InvalidInputError("give the passphrase in VEILMATCH_NEW_PASSPHRASE, or run this in a terminal")
    passphrases.set_passphrase(folder, old, new)
    output.result(as_json, {"locked": str(folder)}, f"Locked {folder}. Nothing opens it without the passphrase.")


@commands.command(epilog=options.example("keys unlock deploy/keyholder"))
def unlock(folder: options.RoleFolder, as_json: options.Json = False) -> None:
    """Take the passphrase off a folder's secret files."""
    from veilmatch.deployment import passphrases

    passphrases.set_passphrase(folder, options.passphrase_of(folder), None)
    output.result(as_json, {"unlocked": str(folder)}, f"Unlocked {folder}.")
