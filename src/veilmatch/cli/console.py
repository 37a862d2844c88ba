"""`console`."""

from veilmatch.cli import options, photos
from veilmatch.cli.operating import serving
from veilmatch.shared.errors import InvalidInputError

commands = options.command_group()


@commands.command(
    epilog=options.example(
        "access issue reception --right enroll --right manage --collection staff --api-key",
        "console --profile deploy/client",
    )
)
@photos.of_a_gateway
def console(
    profile: options.Profile = None,
    listen: serving.Listen = "127.0.0.1:7465",
    certificate: serving.Certificate = None,
    private_key: serving.PrivateKey = None,
    until_input_ends: serving.UntilInputEnds = False,
) -> None:
    """Serve web pages for people, groups, devices and history.

    Each operator signs in with an API key of their own, and can do what that allows.
    """
    try:
        from veilmatch.console.app import run_console
    except ModuleNotFoundError as error:
        raise InvalidInputError(
            f"the console needs the module {error.name}; run: pip install 'veilmatch[console]'"
        ) from None

    with options.connect(profile) as client:
        running = run_console(client, listen, certificate=certificate, private_key=private_key)
        serving.run_until_stopped("The console is at {}", running, until_input_ends)
