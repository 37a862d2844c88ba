"""`serve`, `keyholder`, `gateway`, `pack` and `ping`."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, photos
from veilmatch.cli.answers import Answer, answering
from veilmatch.cli.operating import allocator
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client

commands = options.command_group()

UntilInputEnds = Annotated[bool, typer.Option("--until-input-ends", hidden=True)]
Listen = Annotated[str, typer.Option(metavar="HOST:PORT", help="Any address but a loopback one needs TLS.")]
Certificate = Annotated[
    Path | None,
    typer.Option(metavar="FILE", exists=True, dir_okay=False, help="The TLS certificate, with any chain, in PEM."),
]
PrivateKey = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", exists=True, dir_okay=False, help="The certificate's private key, in unencrypted PEM."
    ),
]


@commands.command(epilog=options.example("serve deploy/server"))
def serve(folder: options.RoleFolder, until_input_ends: UntilInputEnds = False) -> None:
    """Run the server, which stores and compares protected templates."""
    with _loading():
        from veilmatch.server.serving import run_server

    run_until_stopped(
        "The server is listening on {}", run_server(folder, options.passphrase_of(folder)), until_input_ends
    )


@commands.command(epilog=options.example("keyholder deploy/keyholder"))
def keyholder(folder: options.RoleFolder, until_input_ends: UntilInputEnds = False) -> None:
    """Run the key holder, which decrypts results and decides."""
    with _loading():
        from veilmatch.keyholder.serving import run_keyholder

    run_until_stopped(
        "The key holder is listening on {}", run_keyholder(folder, options.passphrase_of(folder)), until_input_ends
    )


@commands.command(
    epilog=options.example(
        "gateway --profile deploy/client", "gateway --profile gateway --origin https://kiosk.example.com"
    )
)
@photos.of_a_gateway
def gateway(
    profile: options.Profile = None,
    listen: Listen = "127.0.0.1:7463",
    certificate: Certificate = None,
    private_key: PrivateKey = None,
    origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Let pages of this origin call it. Repeat for several.")
    ] = None,
    decision_log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record, by name, who was let in and who was not.")
    ] = None,
    metrics: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT", show_default=False, help="Serve Prometheus metrics at this address, over plain HTTP."
        ),
    ] = "",
    no_photos: Annotated[
        bool, typer.Option("--no-photos", help="Take only embeddings and sealed samples, and load no model.")
    ] = False,
    until_input_ends: UntilInputEnds = False,
) -> None:
    """Serve HTTP to devices that hold an API key."""
    try:
        from veilmatch.gateway.serving import run_gateway
    except ModuleNotFoundError as error:
        raise InvalidInputError(
            f"the gateway needs the module {error.name}; run: pip install 'veilmatch[gateway]'"
        ) from None

    allocator.give_back_large_allocations()
    with options.connect(profile) as client:
        serving = run_gateway(
            client,
            listen,
            certificate=certificate,
            private_key=private_key,
            origins=origin or (),
            decisions=decision_log,
            metrics_at=metrics,
            photos=not no_photos,
        )
        run_until_stopped("The gateway is listening on {}", serving, until_input_ends)


@commands.command(epilog=options.example("pack --profile deploy/client"))
def pack(profile: options.Profile = None, until_input_ends: UntilInputEnds = False) -> None:
    """Pack newcomers as they enrol, and erase leavers.

    It runs until it is stopped, and needs the right `pack`. A gateway does the same by itself.
    """
    from veilmatch.service.authorisation import check_right
    from veilmatch.shared.access import PACK

    with options.connect(profile) as client:
        check_right(client.whoami(), PACK, "packing")  # A wrong address or a missing right ends the command here.
        run_until_stopped("Packing newcomers as they enrol. Stop it with Ctrl+C.", client.packing(), until_input_ends)


@commands.command(epilog=options.example("ping --wait 30"))
@answering
def ping(
    client: "Client",
    wait: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Give the services this long to start.")] = 0,
) -> Answer:
    """Check that both services answer, and know this profile.

    Exits with 0 if so and 3 if not.
    """
    client.ping(wait=wait)
    return Answer({"ready": True}, "The server and the key holder are ready.")


@contextmanager
def _loading() -> Iterator[None]:
    """Keeps the garbage collector away from the modules that are loaded meanwhile.

    They last as long as the process, so searching them would only delay its start and its answers.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run_until_stopped(ready: str, service: AbstractContextManager[object], until_input_ends: bool) -> None:
    from veilmatch.service.logs import log_to_standard_error

    log_to_standard_error()
    allocator.reuse_freed_memory()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    if until_input_ends:
        threading.Thread(target=_stop_at_end_of_input, args=(stop,), daemon=True).start()
    with service as address:
        print(ready.format(address), flush=True)
        while not stop.wait(0.2):  # A signal that reaches one of gRPC's threads does not end a wait.
            pass


def _stop_at_end_of_input(stop: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    stop.set()
