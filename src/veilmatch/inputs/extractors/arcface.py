"""YuNet's five landmarks, ArcFace's alignment, and an embedder in ONNX."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from veilmatch.inputs.extractors.faces import FIRST_SIDE, Face, FaceModel, Pixels, Pool
from veilmatch.inputs.extractors.onnx_settings import OnnxSettings
from veilmatch.inputs.extractors.quality.drawing import Frame
from veilmatch.inputs.extractors.quality.recognisability import BY_CHANCE
from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import ModelError

LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
"""The places of the five landmarks in ArcFace's training crops of 112 × 112."""
_CONFIDENT, _VOTING = 0.7, 0.4
"""The confidence that makes a face, and that lets a proposal vote on its place. OpenCV's 0.9 misses portraits."""
_SIDE, _ROUNDS = 96, 3
_SETTLING = 0.8 * (LANDMARKS - (56, 64)) + _SIDE / 2
_TYPES = {"tensor(float16)": np.float16, "tensor(double)": np.float64}


def align(pixels: Pixels, landmarks: Floats, size: int) -> Pixels:
    """Turn, scale and shift so that the landmarks come closest to ArcFace's."""
    return _warp(pixels, *_similarity(landmarks, LANDMARKS * size / 112), size)


def _similarity(source: Floats, target: Floats) -> tuple[complex, complex]:
    """With points as complex numbers, the map z → az + b that fits best, by least squares."""
    # For five points, Python's own numbers are several times quicker than arrays.
    zs, ws = ([complex(*point) for point in points.tolist()] for points in (source, target))
    centre = sum(zs) / len(zs)
    a = sum((z - centre).conjugate() * w for z, w in zip(zs, ws, strict=True)) / sum(abs(z - centre) ** 2 for z in zs)
    return a, sum(ws) / len(ws) - a * centre


def _warp(pixels: Pixels, a: complex, b: complex, size: int) -> Pixels:
    matrix = np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])
    return np.asarray(cv2.warpAffine(pixels, matrix, (size, size)), np.uint8)


class Embedder:
    def __init__(self, path: Path, settings: OnnxSettings) -> None:
        self.size = settings.size
        self._order = slice(None, None, 1 if settings.channels == "RGB" else -1)
        self._mean, self._scale = np.array([settings.mean, settings.scale], np.float32)[:, :, None, None]
        onnxruntime.disable_telemetry_events()  # The caller may have imported it before the variable was set.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # Photos share out the cores, not layers.
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            self._input = self._session.get_inputs()[0]
            self._channels_last = self._input.shape[-1] == 3
            self.dimension = len(self.embed(np.full((self.size, self.size, 3), 128, np.uint8)))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            cause = " ".join(str(error).split())[-300:]
            raise ModelError(
                f"{path} is not an ONNX model that takes one colour image of {self.size} × {self.size}: {cause}"
            ) from None
        limits.check_range(f"the number of values that {path} gives", self.dimension, limits.DIMENSIONS)

    def embed(self, crop: Pixels) -> Floats:
        planes = (np.ascontiguousarray(crop.transpose(2, 0, 1)[self._order], np.float32) - self._mean) / self._scale
        batch = (planes.transpose(1, 2, 0) if self._channels_last else planes)[None]
        feed = {self._input.name: np.ascontiguousarray(batch, _TYPES.get(self._input.type, np.float32))}
        return np.asarray(self._session.run(None, feed)[0], np.float64).ravel()


class ArcFace(FaceModel):
    smallest_found = 40

    def __init__(self, detector: Path, embedder: Embedder, by_chance: float = BY_CHANCE) -> None:
        cv2.setNumThreads(1)
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        weights = np.fromfile(detector, np.uint8)  # The file may be gone by the time that another is needed.
        self._detectors = Pool(
            lambda: cv2.FaceDetectorYN.create("onnx", weights, np.zeros(0, np.uint8), (_SIDE, _SIDE), _VOTING, 1)
        )
        self._embedder = embedder
        super().__init__(Frame(embedder.size, eye_height=0.461, eye_distance=0.315), by_chance)

    def detect(self, pixels: Pixels) -> list[Face]:
        """YuNet proposes each face several times. Their mean is steadier than the best of them."""
        # A detector never frees the buffers of its largest image, which take 80 MB at 960 × 960. A new one is cheap.
        with self._detectors.borrowed(take_back=max(pixels.shape) <= FIRST_SIDE) as detector:
            detector.setInputSize((pixels.shape[1], pixels.shape[0]))
            found = detector.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1]
        # A row is a box (left, top, width, height), five points and a confidence.
        rows, faces = np.zeros((0, 15)) if found is None else np.asarray(found, np.float64), []
        while len(rows) and rows[:, 14].max() >= _CONFIDENT:
            centres, best = rows[:, :2] + rows[:, 2:4] / 2, rows[:, 14].argmax()
            same = np.hypot(*(centres - centres[best]).T) <= abs(rows[best, 2]) / 2
            weights = rows[same, 14] - _VOTING
            mean = weights @ rows[same] / weights.sum()
            faces.append(Face(mean[:2] + mean[2:4] / 2, mean[2], mean[4:14].reshape(5, 2)))
            rows = rows[~same]
        return faces

    def crop(self, pixels: Pixels, face: Face) -> Pixels:
        assert face.landmarks is not None
        return align(pixels, self._settled(pixels, face.landmarks), self._embedder.size)

    def describe(self, crop: Pixels) -> Floats:
        return self._embedder.embed(crop)

    def _settled(self, pixels: Pixels, landmarks: Floats) -> Floats:
        """YuNet's landmarks move with the size and place of a face, and the embedding moves with them.

        So they are found again in the face that they align, which is then the same whatever the photo's framing.
        """
        for _ in range(_ROUNDS):
            a, b = _similarity(landmarks, _SETTLING)
            for face in self.detect(_warp(pixels, a, b, _SIDE)):
                if face.landmarks is not None and np.hypot(*face.centre - _SIDE / 2) < _SIDE / 4:
                    points = (face.landmarks @ [1, 1j] - b) / a
                    landmarks = np.column_stack([points.real, points.imag])
                    break
        return landmarks
