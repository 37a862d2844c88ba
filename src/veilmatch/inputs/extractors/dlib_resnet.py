"""dlib's HOG detector, five landmarks and ResNet."""

from pathlib import Path

import dlib
import numpy as np

from veilmatch.inputs.extractors.faces import Face, FaceModel, Pixels
from veilmatch.shared.arrays import Floats


class DlibResNet(FaceModel):
    smallest_found = 80

    def __init__(self, landmarks: Path, embedder: Path) -> None:
        self._detector = dlib.get_frontal_face_detector()
        self._landmarks = dlib.shape_predictor(str(landmarks))
        self._embedder = dlib.face_recognition_model_v1(str(embedder))

    def detect(self, pixels: Pixels) -> list[Face]:
        return [Face(np.array([box.dcenter().x, box.dcenter().y]), box.width()) for box in self._detector(pixels)]

    def describe(self, pixels: Pixels, face: Face) -> Floats:
        reach = (face.width - 1) / 2
        box = dlib.rectangle(*(round(edge) for edge in (*face.centre - reach, *face.centre + reach)))
        return np.array(self._embedder.compute_face_descriptor(pixels, self._landmarks(pixels, box)))
