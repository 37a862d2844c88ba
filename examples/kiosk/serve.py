"""Starts a throwaway deployment, a gateway, the kiosk's page and the console. `make kiosk` runs this.

Everyone who enrols is forgotten when it stops. docs/how-to/browser.md explains the options.
"""

import argparse
import json
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import veilmatch
from veilmatch.console.app import run_console
from veilmatch.evaluation.simulation.deployment import running_deployment
from veilmatch.gateway.serving import run_gateway
from veilmatch.inputs.extractors import model_files, onnx_settings

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RUNTIME = ROOT / "web/node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm"
GUESSED_THRESHOLD = 0.5
COLLECTION, GROUP = "lobby", "members"


class Page(SimpleHTTPRequestHandler):
    gateway = ""

    def end_headers(self) -> None:
        """The browser itself then stops the page from talking to anyone but the gateway."""
        policy = f"default-src 'self' data:; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self' {self.gateway}"
        self.send_header("Content-Security-Policy", policy)
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_: object) -> None:
        pass


def publish_model(folder: Path | None, site: Path) -> dict[str, Any]:
    """Links the model's files into the site, and returns the page's `ModelSource`, with any known threshold."""
    source: dict[str, Any] = {"extractor": "sface"}
    files = {"runtime": RUNTIME, "detector": model_files.YUNET.find(folder)}
    weights: list[Path] = []
    if folder and (folder / onnx_settings.FILE_NAME).is_file():
        settings = onnx_settings.OnnxSettings.load(folder)
        files["model"] = folder / settings.model
        weights = model_files.weights_beside(files["model"])
        source = {"extractor": "onnx", **settings.model_dump(), "weights": [each.name for each in weights]}
    else:
        files["model"] = model_files.SFACE.find(folder)
    for path in (*files.values(), *weights):
        (site / path.name).symlink_to(path.resolve())
    return source | {role: path.name for role, path in files.items()}


def create_lobby(client: veilmatch.Client, model: dict[str, Any], options: argparse.Namespace) -> None:
    threshold = options.threshold
    if threshold is None and not options.cohort and model["extractor"] == "onnx" and model["threshold"] is None:
        threshold = GUESSED_THRESHOLD
        print(f"No threshold is known for this model, so {threshold} is a guess. Give --threshold or --cohort.")
    calibrate = options.cohort if threshold is None else None
    lobby = client.create_collection(COLLECTION, extractor=model["extractor"], threshold=threshold, calibrate=calibrate)
    lobby.create_group(GROUP, subjects=lobby.enroll_many(options.members) if options.members else ())


def serve(options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kiosk-")))
        (site := folder / "site").mkdir()
        for path in (HERE / "index.html", HERE / "kiosk.css", ROOT / "build/kiosk/kiosk.js"):
            (site / path.name).symlink_to(path)
        model = publish_model(options.model_dir or veilmatch.Extractor().model_dir, site)
        pages = stack.enter_context(
            ThreadingHTTPServer(("127.0.0.1", options.port), partial(Page, directory=str(site)))
        )
        origins = [f"http://{host}:{pages.server_port}" for host in ("127.0.0.1", "localhost")]

        profile = stack.enter_context(running_deployment(folder))
        client = stack.enter_context(veilmatch.Client.from_profile(profile, model_dir=options.model_dir))
        Page.gateway = stack.enter_context(run_gateway(client, "127.0.0.1:0", origins=origins))
        create_lobby(client, model, options)
        settings = {
            "gateway": Page.gateway,
            "checkInKey": client.issue_api_key("kiosk", rights=["query"], collections=[COLLECTION]),
            "enrolmentKey": client.issue_api_key(
                "kiosk-enrolment", rights=["enroll"], collections=[COLLECTION], groups=[GROUP]
            ),
            "keys": json.loads((profile / "decision-keys.json").read_text()),
            "model": model,
            "collection": COLLECTION,
            "group": GROUP,
        }
        (site / "settings.json").write_text(json.dumps(settings))
        console = stack.enter_context(run_console(client, f"127.0.0.1:{options.console_port}"))
        key = client.issue_api_key("reception", rights=["query", "enroll", "administer"])
        print(f"The administrator's profile is {profile}\nOpen the kiosk at {origins[0]}")
        print(f"Open the console at {console}\nSign in there with the key {key}", flush=True)
        pages.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=7464)
    parser.add_argument("--console-port", type=int, default=7465)
    parser.add_argument("--model-dir", type=Path, help="a folder with onnx.toml, or with SFace's files")
    parser.add_argument("--threshold", type=float, help="the cosine that is a match")
    parser.add_argument("--cohort", type=Path, help="photos or embeddings of other people, to set thresholds on")
    parser.add_argument("--members", type=Path, help="photos or embeddings of people who are members from the start")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            serve(options)
    except (veilmatch.VeilmatchError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
