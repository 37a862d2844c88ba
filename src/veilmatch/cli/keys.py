"""`keys rotate|destroy|lock|unlock`."""

import os
import sys
from typing import TYPE_CHECKING

import typer

from veilmatch.cli import options, output, progress_bars
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client

commands = options.command_group("Rotate the encryption key, and lock secret files.", "keys rotate")


@commands.command(epilog=options.example("keys rotate"))
@answering
def rotate(client: "Client") -> Answer:
    """Move every encrypted template and group to a new key.

    Nobody enrols again, no party sees a template, and queries go on meanwhile. If it is interrupted, run it again.
    """
    with progress_bars.progress_bar("Moving to the new key") as progress:
        generation = client.rotate_keys(progress=progress)
    return Answer(
        {"generation": generation},
        f"Everything is now under key {generation}. Back up the key holder's folder and the server's, then run "
        "`veilmatch keys destroy`.",
    )


@commands.command(epilog=options.example("keys destroy --yes"))
@answering
def destroy(client: "Client", yes: options.Yes = False) -> Answer:
    """Have the key holder delete the keys that a rotation has replaced."""
    question = "Backups of the server from before the last rotation will become unreadable. Destroy the old keys?"
    output.confirm(yes, question, "nothing was destroyed; pass --yes, which makes older backups unreadable")
    destroyed = client.destroy_old_keys()
    lines = [f"Destroyed key {number}." for number in destroyed]
    return Answer({"destroyed": destroyed}, *lines or ["There is no old key to destroy."])


@commands.command(epilog=options.example("keys lock deploy/keyholder"))
@answering
def lock(folder: options.RoleFolder) -> Answer:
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
    return Answer({"locked": str(folder)}, f"Locked {folder}. Nothing opens it without the passphrase.")


@commands.command(epilog=options.example("keys unlock deploy/keyholder"))
@answering
def unlock(folder: options.RoleFolder) -> Answer:
    """Take the passphrase off a folder's secret files."""
    from veilmatch.deployment import passphrases

    passphrases.set_passphrase(folder, options.passphrase_of(folder), None)
    return Answer({"unlocked": str(folder)}, f"Unlocked {folder}.")
