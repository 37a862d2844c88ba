"""`keys rotate|destroy|renew|switch|replace|announce|trust|lock|unlock`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, progress_bars
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client
    from veilmatch.deployment.announcements import Announcement

commands = options.command_group("Change keys and certificates, and lock secret files.", "keys rotate")

Fingerprint = Annotated[
    str, typer.Option(metavar="TEXT", help="The announcement's fingerprint, from its maker. Asked for if it is needed.")
]


def ask_fingerprint(file: Path) -> str:
    return str(typer.prompt(output.printable(f"Fingerprint of {file}"), err=True)) if sys.stdin.isatty() else ""


def announced(folder: Path, made: "Announcement", *next_steps: str) -> Answer:
    path = folder / made.file_name
    return Answer(
        {"announcement": str(path), "fingerprint": made.fingerprint},
        f"Wrote {path}, which holds no secret. Its fingerprint is {made.fingerprint}",
        *next_steps,
    )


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
    """Delete the encryption keys that a rotation has replaced."""
    question = "Backups of the server from before the last rotation will become unreadable. Destroy the old keys?"
    output.confirm(yes, question, "nothing was destroyed; pass --yes, which makes older backups unreadable")
    destroyed = client.destroy_old_keys()
    lines = [f"Destroyed key {number}." for number in destroyed]
    return Answer({"destroyed": destroyed}, *lines or ["There is no old key to destroy."])


@commands.command(
    epilog=options.example("keys renew deploy/server", "keys renew deploy/server --certificate --host vm2.example.com")
)
@answering
def renew(
    folder: options.RoleFolder,
    certificate: Annotated[bool, typer.Option("--certificate", help="Renew only the TLS certificate.")] = False,
    signing_key: Annotated[
        bool, typer.Option("--signing-key", help="Renew only the key that signs decisions.")
    ] = False,
    host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further host for the certificate. Repeat for several.")
    ] = None,
) -> Answer:
    """Make a service's next certificate and signing key.

    The present ones stay in use until `keys switch`. Until then, hand the announcement round with `keys trust`.
    """
    from veilmatch.deployment import renewal

    both = not (certificate or signing_key)
    made = renewal.renew(
        folder,
        options.passphrase_of(folder),
        certificate=certificate or both or bool(host),
        signing_key=signing_key or both,
        hosts=host or (),
    )
    return announced(
        folder,
        made,
        "Nothing in use has changed. Next:",
        f"  veilmatch keys trust TARGET {folder / made.file_name}    for each profile and relying party, and the other "
        "service",
        f"  veilmatch keys switch {folder}    when all of those have been restarted",
    )


@commands.command(epilog=options.example("keys trust door-3 announcement.json"))
@answering
def trust(
    target: Annotated[
        Path,
        typer.Argument(metavar="TARGET", help="A profile, a service's folder, a jwks.json or a decision-keys.json."),
    ],
    announcement: Annotated[Path, typer.Argument(metavar="FILE", help="Another folder's announcement.json.")],
    fingerprint: Fingerprint = "",
) -> Answer:
    """Trust what a service announces, or admit the administrator.

    An announcement needs its fingerprint, unless a key that TARGET trusts has signed it. After a theft, always give it.
    """
    from veilmatch.deployment import announcements, trusting

    role = trusting.trust(target, announcement, options.passphrase_of(target), fingerprint, ask_fingerprint)
    who = announcements.WHO[role]
    done = f"{target} now trusts what {who} announces, and nothing else of it. Restart whatever uses it."
    if role == "client":
        done = f"That profile is now the credential 'admin' at {target}, and any earlier one of that name is not."
    return Answer({"target": str(target), "service": role}, done)


@commands.command(epilog=options.example("keys announce deploy/server"))
@answering
def announce(folder: options.RoleFolder) -> Answer:
    """Write a folder's public file, and print its fingerprint."""
    from veilmatch.deployment import announcements

    return announced(folder, announcements.announce(folder, options.passphrase_of(folder)))


@commands.command(epilog=options.example("keys switch deploy/server --yes"))
@answering
def switch(folder: options.RoleFolder, yes: options.Yes = False) -> Answer:
    """Put a renewed certificate and signing key into use."""
    from veilmatch.deployment import renewal

    question = "Whatever has not been given the announcement will stop working. Switch?"
    output.confirm(yes, question, "nothing was changed; pass --yes once everything has been given the announcement")
    return announced(
        folder,
        renewal.switch(folder, options.passphrase_of(folder)),
        "Switched. Restart the service, and copy this folder's keys and certificate to any replica.",
        "To end the trust in the old ones, hand that file round again with `keys trust`.",
    )


@commands.command(epilog=options.example("keys replace deploy/server --yes"))
@answering
def replace(
    folder: options.RoleFolder,
    host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A new host for the certificate. Repeat for several.")
    ] = None,
    yes: options.Yes = False,
) -> Answer:
    """Replace a service's secrets at once, as after a theft.

    Those are its TLS key, its signing key and with that the link key, and a server's storage and share keys. The
    decryption keys take `keys rotate`, and a collection's secret `collection replace-secret`.
    """
    from veilmatch.deployment import renewal

    question = "Once the service restarts, nothing works until it is given the new announcement. Replace the keys?"
    output.confirm(yes, question, "nothing was changed; pass --yes. Everything then needs the new announcement")
    made = renewal.replace_all(folder, options.passphrase_of(folder), host or ())
    kept = "The TLS key was NOT replaced, since your own authority certifies it: have it revoked, and get another."
    return announced(
        folder,
        made,
        *[kept] * (not made.certificates),
        "Next, restart the service, after copying this folder's keys and certificate to any replica. Then:",
        "  veilmatch keys trust TARGET FILE    for each profile and relying party, and the other service",
        "  veilmatch keys rotate               and then back up both services, and run `keys destroy`",
    )


@commands.command(epilog=options.example("keys lock deploy/keyholder"))
@answering
def lock(folder: options.RoleFolder) -> Answer:
    """Encrypt a folder's secret files under a passphrase.

    Run it again to change the passphrase. That is asked for, or read from VEILMATCH_NEW_PASSPHRASE. Other commands ask
    too, or read VEILMATCH_PASSPHRASE.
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
