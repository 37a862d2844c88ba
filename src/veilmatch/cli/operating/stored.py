"""`upgrade`, `backup` and `restore`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, progress_bars
from veilmatch.cli.answers import Answer, answering

if TYPE_CHECKING:
    from veilmatch import Client

commands = options.command_group()


@commands.command(epilog=options.example("upgrade --profile deploy/client"))
@answering
def upgrade(client: "Client") -> Answer:
    """Bring what an earlier release stored up to date.

    Run it once both services run this release, and again after restoring an earlier release's backup. Nobody enrols
    again. If it is interrupted, run it again.
    """

    needed = client.needs_upgrade()
    with progress_bars.progress_bar("Upgrading") as progress:
        findings = client.upgrade(progress=progress)
    summary = (
        "Moved all that is encrypted to a new key. Back up the key holder and the server now. Once you need no earlier "
        "backup, run `veilmatch keys destroy`: clients may have been able to read the old key. Stored thresholds "
        "have not changed, and let in more strangers than today's defaults, so calibrate collections and groups again."
        if needed
        else "Nothing had to be moved. If an earlier release's key still exists, see `veilmatch keys destroy`."
    )
    return Answer({"upgraded": needed, "findings": findings}, *map(_advice, findings), summary)


def _where(named: dict[str, str | None]) -> str:
    return ", ".join(f"{key} {named[key]}" for key in ("collection", "group", "subject") if named[key])


def _advice(finding: dict[str, str | None]) -> str:
    from veilmatch.client.upkeep.upgrading import NEGATIVE_THRESHOLD, STILL_A_MEMBER

    where = _where(finding)
    if finding["fault"] == NEGATIVE_THRESHOLD:
        command = f"veilmatch {'group' if finding['group'] else 'collection'} update"
        return f"{where}: a threshold is below 0, and queries that need it are refused. Set another with `{command}`."
    if finding["fault"] == STILL_A_MEMBER:
        return (
            f"{where}: an earlier release revoked them, but they still pass this group. Run `veilmatch revoke` again."
        )
    cure = "Enrol them again with --replace --force."
    if finding["group"]:
        cure = "Remove them and add them again." if finding["subject"] else "Make the group again with --replace."
    return f"{where}: a template is {finding['fault']}, so it is set aside and matches nobody. {cure}"


@commands.command(epilog=options.example("backup deploy/server server-monday.db"))
@answering
def backup(
    folder: options.RoleFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")],
    without_keys: Annotated[
        bool, typer.Option("--without-keys", help="Save the database alone, for less trusted storage.")
    ] = False,
) -> Answer:
    """Save all that a role needs into one file, while it runs.

    That is its database, settings, certificate and keys. Those files are encrypted under a passphrase, which is asked
    for, or read from VEILMATCH_BACKUP_PASSPHRASE.
    """
    from veilmatch.deployment import backups

    backups.back_up(folder, file, with_files=not without_keys, ask=partial(_ask_passphrase, file, new=True))
    holds = (
        "has no keys, so keep a full backup too"
        if without_keys
        else "cannot be restored without its passphrase, so keep that safe, and in another place"
    )
    return Answer({"backup": str(file), "with_keys": not without_keys}, f"Wrote {file}. It {holds}.")


@commands.command(epilog=options.example("restore deploy/server server-monday.db --yes"))
@answering
def restore(
    folder: options.RoleFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `backup` wrote.")],
    yes: options.Yes = False,
    bring_back: Annotated[
        bool, typer.Option("--bring-back", help="Also bring back people, faces and thresholds that have gone since.")
    ] = False,
    profile: options.Profile = None,
) -> Answer:
    """Put a backup back, into its folder or a new one.

    It adds the files that the folder lacks, and replaces a server's database after keeping a copy of it. Whoever was
    revoked or replaced since stays out, and is named. If that database is gone, it needs a profile, to ask the key
    holder who they are. The backup's passphrase is asked for, or read from VEILMATCH_BACKUP_PASSPHRASE.
    """
    from veilmatch.client.profile import Profile
    from veilmatch.deployment import backups

    question = "If it is a server's backup, enrolments since then will be undone. Restore it?"
    output.confirm(
        yes, question, "nothing was restored; pass --yes. A server's backup undoes the enrolments since then"
    )

    def load_profile() -> Profile | None:
        path = profile and profile.expanduser()
        return Profile.load(path, options.passphrase_of(path)) if path and (path / "client.toml").exists() else None

    passphrase, ask = options.passphrase_of(folder), partial(_ask_passphrase, file, new=False)
    done = backups.restore(folder, file, passphrase, load_profile, bring_back=bring_back, ask=ask)
    lines = [f"Restored {file}."] + [f"Put back {', '.join(done.files)}."] * bool(done.files)
    if done.copy:
        lines.append(f"What it replaced is kept in {done.copy}; delete that once all is well.")
    if done.dropped:
        lines.append("Left out, as they were revoked, removed or replaced since the backup:")
        lines += [f"  {_where(each)}" for each in done.dropped]
        lines.append("Compact their collections to erase them, and enrol again whoever had been given a new face.")
    lines += [f"Kept the stricter thresholds of {_where(each)}." for each in done.stricter]
    if done.lost and bring_back and done.role == "server":
        lines.append("Whoever was revoked, forgotten or replaced since the backup is back, and so are its thresholds.")
    if done.revoked:
        lines.append(f"These credentials stay revoked: {', '.join(done.revoked)}.")
    if done.lost:
        unknown = ", and revoke again any that was revoked" * (bring_back or done.role != "server")
        lines.append(f"The database was gone. Issue again any credential that is newer than the backup{unknown}.")
    elif done.role == "keyholder":
        lines.append("The key holder's own database still exists, and is newer, so it was kept.")
    if done.needs_upgrade:
        lines.append("The backup is of an earlier release. To use it with this one, run `veilmatch upgrade`.")
    fields = {
        "restored": str(file),
        "files": done.files,
        "copy": done.copy and str(done.copy),
        "left_out": None
        if done.role == "client" or (done.lost and (bring_back or done.role != "server"))
        else len(done.dropped),
        "dropped": done.dropped,
        "stricter": done.stricter,
        "revoked": done.revoked,
        "needs_upgrade": done.needs_upgrade,
    }
    return Answer(fields, *lines)


def _ask_passphrase(backup: Path, *, new: bool) -> str:
    if not sys.stdin.isatty():
        return ""
    return str(typer.prompt(f"Passphrase of {backup}", hide_input=True, confirmation_prompt=new, err=True))
