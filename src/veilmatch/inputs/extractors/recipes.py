"""The extractors by name: what each is known by, and how its model is loaded."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from veilmatch.inputs.extractors import model_files
from veilmatch.inputs.extractors.base import Model, Origin, Recipe
from veilmatch.inputs.extractors.onnx_settings import FILE_NAME, OnnxSettings
from veilmatch.shared.errors import ModelError
from veilmatch.shared.keys import frame


class SFace:
    dimension = 128
    _THRESHOLDS = 0.363, 0.43
    """The first is OpenCV's, and the second is extrapolated from it as `calibration` does for any model."""

    def __init__(self, folder: Path | None) -> None:
        self.origin = Origin("sface", bytes.fromhex(model_files.SFACE.sha256), *self._THRESHOLDS)
        self._folder = folder

    def load(self) -> Model:
        from veilmatch.inputs.extractors.arcface import ArcFace, Embedder

        detector, embedder = (file.find(self._folder) for file in (model_files.YUNET, model_files.SFACE))
        settings = OnnxSettings(model=embedder.name, channels="RGB", mean=(0, 0, 0), scale=(1, 1, 1))
        # How near its good photos come to the unrecognisable has not been measured, so only a match counts as near.
        return ArcFace(detector, Embedder(embedder, settings), by_chance=self._THRESHOLDS[0])


class Onnx:
    def __init__(self, folder: Path | None) -> None:
        self._folder, self._settings = folder, OnnxSettings.load(folder)
        assert folder is not None
        self._path = folder / self._settings.model
        if not self._path.is_file():
            raise ModelError(f"there is no {self._path}; put the model there, or name it in {FILE_NAME}")
        # The same weights, fed in another way, give other embeddings.
        fed = self._settings
        numbers = (value.hex() for value in (*fed.mean, *fed.scale))
        identity = frame(fed.size, fed.channels, *numbers, *model_files.onnx_digests(self._path))
        self.origin = Origin("onnx", hashlib.sha256(identity).digest(), fed.threshold)

    @property
    def dimension(self) -> int:
        from veilmatch.inputs.extractors.arcface import Embedder

        return Embedder(self._path, self._settings).dimension

    def load(self) -> Model:
        from veilmatch.inputs.extractors.arcface import ArcFace, Embedder

        embedder = Embedder(self._path, self._settings)
        return ArcFace(model_files.YUNET.find(self._folder), embedder)


class Dlib:
    origin = Origin("dlib", bytes.fromhex(model_files.DLIB_RESNET.sha256), 0.925, 0.941)
    """The thresholds are measured on LFW. dlib's own, a distance of 0.6, is for vectors of their own length."""
    dimension = 128

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def load(self) -> Model:
        from veilmatch.inputs.extractors.dlib_resnet import DlibResNet

        return DlibResNet(model_files.DLIB_LANDMARKS.find(self._folder), model_files.DLIB_RESNET.find(self._folder))


class WideLines:
    origin = Origin("wld", hashlib.sha256(b"wide line detector 1").digest())
    """It has no weights. The number goes up with any change to its features."""
    dimension: int | None = None

    def __init__(self, folder: Path | None) -> None:
        pass

    def load(self) -> Model:
        from veilmatch.inputs.extractors.wide_lines import WideLineDetector

        return WideLineDetector()


class AlignedWideLines(WideLines):
    origin = Origin("wld-aligned", hashlib.sha256(b"aligned wide line detector 1").digest())
    dimension = 32 * 64

    def load(self) -> Model:
        from veilmatch.inputs.extractors.wide_lines import AlignedWideLineDetector

        return AlignedWideLineDetector()


RECIPES: dict[str, Callable[[Path | None], Recipe]] = {
    "sface": SFace,
    "onnx": Onnx,
    "dlib": Dlib,
    "wld": WideLines,
    "wld-aligned": AlignedWideLines,
}
MARKERS = {"sface": model_files.SFACE.name, "onnx": FILE_NAME, "dlib": model_files.DLIB_RESNET.name}
"""The file that shows a folder to be an extractor's."""
FACES = ("sface", "onnx", "dlib")
"""The extractors of faces, which give each photo a quality."""
DEFAULT = "sface"
