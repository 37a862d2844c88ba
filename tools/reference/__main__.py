from pathlib import Path

from tools.reference import adversaries, commands, http, rights, sdk, settings

FOLDER = Path(__file__).parents[2] / "docs/reference"
PAGES = {
    "commands.md": commands,
    "python.md": sdk,
    "http.md": http,
    "settings.md": settings,
    "grpc.md": rights,
    "adversaries.md": adversaries,
}

if __name__ == "__main__":
    for name, module in PAGES.items():
        (FOLDER / name).write_text(module.write())
