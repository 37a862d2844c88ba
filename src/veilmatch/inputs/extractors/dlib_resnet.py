"""dlib's HOG detector, five landmarks and ResNet."""

import threading
from pathlib import Path

import dlib
import numpy as np

from veilmatch.inputs.extractors.faces import Face, FaceModel, Pixels, Pool
from veilmatch.inputs.extractors.quality.drawing import Frame
from veilmatch.shared.arrays import Floats

_CHIP, _PADDING = Frame(150, eye_height=0.314, eye_distance=0.351), 0.25


class DlibResNet(FaceModel):
    smallest_found = 80

    def __init__(self, landmarks: Path, embedder: Path) -> None:
        self._detectors = Pool(dlib.get_frontal_face_detector)
        self._landmarks = dlib.shape_predictor(str(landmarks))
        self._embedder = dlib.face_recognition_model_v1(str(embedder))
        self._embedding = threading.Lock()
        super().__init__(_CHIP, bulged=0.18)  # Its embeddings lie much closer together than others do.

    def detect(self, pixels: Pixels) -> list[Face]:
        with self._detectors.borrowed() as detector:
            return [Face(np.array([box.dcenter().x, box.dcenter().y]), box.width()) for box in detector(pixels)]

    def crop(self, pixels: Pixels, face: Face) -> Pixels:
        reach = (face.width - 1) / 2
        box = dlib.rectangle(*(round(edge) for edge in (*face.centre - reach, *face.centre + reach)))
        return np.asarray(dlib.get_face_chip(pixels, self._landmarks(pixels, box), _CHIP.size, _PADDING), np.uint8)

    def describe(self, crop: Pixels) -> Floats:
        with self._embedding:
            return np.array(self._embedder.compute_face_descriptor(crop))
