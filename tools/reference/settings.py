"""The page on settings, from the descriptions that each role's settings file also gets."""

import json

from tools.reference.markdown import page, table
from veilmatch.client.profile import ClientSettings
from veilmatch.inputs.extractors.onnx_settings import OnnxSettings
from veilmatch.keyholder.folder import KeyHolderSettings
from veilmatch.server.folder import ServerSettings
from veilmatch.service.settings import ServiceSettings


def write() -> str:
    common, blocks = ServiceSettings.model_fields, []
    for heading, fields in {
        "Both services": common,
        "server.toml": {name: each for name, each in ServerSettings.model_fields.items() if name not in common},
        "keyholder.toml": {name: each for name, each in KeyHolderSettings.model_fields.items() if name not in common},
        "client.toml": ClientSettings.model_fields,
        "onnx.toml": OnnxSettings.model_fields,
    }.items():
        rows = [
            (f"`{name}`", "" if each.is_required() else f"`{json.dumps(each.default)}`", each.description or "")
            for name, each in fields.items()
            if name != "format"
        ]
        blocks += [f"## {heading}", table(("Setting", "Default", "Meaning"), rows)] if rows else []
    return page(
        "Settings",
        "Each role's folder has a file of settings, which is read when its program starts. An environment variable "
        "overrides a setting: for `listen` in `server.toml` that is `VEILMATCH_SERVER_LISTEN`, and likewise with "
        "`KEYHOLDER` and `CLIENT`. `onnx.toml` lies beside a face model of your own, and has no such variables.",
        blocks,
    )
