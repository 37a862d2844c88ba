"""Where a model's files are found, and how they are known to be the right ones."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from veilmatch.shared.errors import ModelError

_DLIB_MODELS = "github.com/davisking/dlib-models"


@dataclass(frozen=True)
class ModelFile:
    name: str
    sha256: str
    repository: str | None = None
    """Its repository on Hugging Face. Without one, the file is dlib's, and the user has to bring it."""
    revision: str | None = None
    """The commit of that repository, so that a later change to it cannot break a new installation."""

    def find(self, folder: Path | None) -> Path:
        """Looks in the user's folder first, and then in Hugging Face's cache, to which the file is fetched once."""
        path = folder / self.name if folder and (folder / self.name).is_file() else self._fetch(folder)
        if sha256(path).hex() != self.sha256:
            raise ModelError(
                f"{path} is damaged or is another model: its SHA-256 should be {self.sha256}; "
                f"replace it with {self._source}"
            )
        return path

    @property
    def _source(self) -> str:
        return f"the one from huggingface.co/{self.repository}" if self.repository else f"the one from {_DLIB_MODELS}"

    def _fetch(self, folder: Path | None) -> Path:
        where = (
            f"in {folder.absolute()}"
            if folder
            else "in a folder, and give that with --model-dir or VEILMATCH_MODEL_DIR"
        )
        if self.repository is None:
            raise ModelError(f"{self.name} is missing; unpack {self._source}, then put it {where}")
        import huggingface_hub

        for revision in (self.revision, "main"):  # Version 0.1.0 fetched the main branch.
            cached = huggingface_hub.try_to_load_from_cache(self.repository, self.name, revision=revision)
            if isinstance(cached, str):
                return Path(cached)
        try:
            # The files are public, so the user's token is not sent.
            return Path(
                huggingface_hub.hf_hub_download(self.repository, self.name, revision=self.revision, token=False)
            )
        except Exception as error:  # Which ones it raises depends on its version and its HTTP library.
            raise ModelError(
                f"{self.name} could not be fetched ({type(error).__name__}); "
                f"download {self._source}, then put it {where}"
            ) from None


YUNET = ModelFile(
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    "opencv/face_detection_yunet",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
)
SFACE = ModelFile(
    "face_recognition_sface_2021dec.onnx",
    "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    "opencv/face_recognition_sface",
    "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
)
DLIB_LANDMARKS = ModelFile(
    "shape_predictor_5_face_landmarks.dat", "c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888"
)
DLIB_RESNET = ModelFile(
    "dlib_face_recognition_resnet_model_v1.dat", "55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30"
)


def sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def onnx_digests(path: Path) -> list[bytes]:
    """Hashes the model and each file of its weights, without which two trainings would look alike."""
    return list(map(sha256, [path, *weights_beside(path)]))


def weights_beside(path: Path) -> list[Path]:
    content = path.read_bytes()
    # A tensor names its file in a protobuf entry whose key is "location", followed by the value's length.
    entries = re.finditer(rb"\x0a\x08location\x12([\x01-\x7f])", content)
    names = sorted({content[each.end() : each.end() + ord(each[1])].decode(errors="replace") for each in entries})
    return [path.parent / name for name in names if (path.parent / name).is_file()]
