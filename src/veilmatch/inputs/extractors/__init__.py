"""From photos to embeddings, in the client. Libraries of the extra `faces` load only when a photo is read."""

import os

# Unless these are set before they are imported, ONNX Runtime stores a device id and reports its use to Microsoft, and
# Hugging Face's client tells the hub about the environment in which it runs.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
