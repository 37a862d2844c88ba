"""The `veilmatch` command, and how errors become exit statuses."""

import atexit
import gc
import io
import json
import os
import signal
import sys
import traceback
import warnings
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from veilmatch.cli import access, collections, console, embed, groups, options, output, people, subjects
from veilmatch.cli.instruments import audit, group_evaluation, measure, reproduce, simulate
from veilmatch.cli.operating import collection_secrets, keys, serving, setting_up, stored
from veilmatch.shared.errors import InvalidInputError, ServiceError, VeilmatchError

app = options.command_group(
    "Biometric verification in which the server never holds a usable template.\n\n"
    "Exit status: 0 done or match, 1 no match, 2 bad input or usage, 3 a service failed or refused."
)
for module in (simulate, audit, measure, reproduce, setting_up, serving, console, stored, embed, subjects, people):
    app.add_typer(module.commands)
app.add_typer(setting_up.by_role, name="setup")
collections.commands.add_typer(collection_secrets.commands)
app.add_typer(collections.commands, name="collection")
groups.commands.add_typer(group_evaluation.commands)
app.add_typer(groups.commands, name="group")
app.add_typer(keys.commands, name="keys")
app.add_typer(access.commands, name="access")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"veilmatch {version('veilmatch')}")
        raise typer.Exit


@app.callback(epilog=options.example("simulate --out report"))
def _before_any_command(
    profile: Annotated[Path | None, typer.Option(metavar="DIR", help="The client folder that `init` wrote.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    if profile:
        os.environ[options.PROFILE_VARIABLE] = str(profile)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Our own errors say what its log lines would.
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM)
    )  # Exiting this way removes temporary folders.
    atexit.register(gc.freeze)  # A last search for garbage would take a tenth of a short command's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: output.notice(f"Warning: {message}")
    try:
        with output.stating_readings(aloud="--json" not in sys.argv):
            app(prog_name="veilmatch")
    except VeilmatchError as error:
        _fail(error)
    except OSError as error:
        _fail(InvalidInputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)))
    except Exception:
        # Python's own status for a crash is 1, which would read as "no match".
        traceback.print_exc()
        _fail(ServiceError("this is a fault in veilmatch; please report it with the lines above"))


def _fail(error: VeilmatchError) -> NoReturn:
    output.notice(f"Error: {error}")
    if "--json" in sys.argv:
        print(json.dumps({"error": str(error), "reason": error.reason}))
    sys.exit(3 if isinstance(error, ServiceError) else 2)
