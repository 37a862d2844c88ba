"""How one client reads photos."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from veilmatch.inputs.extractors.base import Effort, Origin
from veilmatch.inputs.extractors.extractor import MODEL_DIR_VARIABLE, Extractor, recipe_of
from veilmatch.inputs.extractors.recipes import MARKERS
from veilmatch.shared.errors import ModelError
from veilmatch.shared.progress import Progress, silent

Folder = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class PhotoReader:
    model_dir: Folder | Sequence[Folder] | None = None
    """With several folders, each collection gets the one that holds its model."""
    largest_face: bool = False
    allow_poor_photos: bool = False
    workers: int = 0
    """The processes that embed a folder. The SDK starts none, since each would run the caller's script again."""
    progress: Progress = silent
    effort: Effort = field(default_factory=Effort)
    _extractors: dict[str | Origin, Extractor] = field(default_factory=dict, init=False, repr=False)
    """Each is kept, so that its model is loaded once."""

    def extractor(self, name: str) -> Extractor:
        if name not in self._extractors:
            first, *others = self._candidates(name)
            if others and name == "onnx":
                raise ModelError(
                    f"{first.model_dir} and {others[0].model_dir} both hold an ONNX model, and nothing says which "
                    "is meant here; give one --model-dir"
                )
            self._extractors.setdefault(name, first)
        return self._extractors[name]

    def extractor_of(self, origin: Origin, collection: str) -> Extractor:
        """Until a model is loaded, the folders are looked at anew, since their files may have been put right."""
        for known in (self._extractors.get(origin), self._extractors.get(origin.name)):
            if known and known._recipe and known._recipe.origin == origin:
                return known
        found = []
        for each in self._candidates(origin.name):
            try:
                if (held := recipe_of(each).origin) == origin:
                    self._extractors[origin] = each
                    return each
                found.append(f"{each.model_dir} holds {held}")
            except ModelError as error:
                found.append(str(error))
        raise ModelError(
            f"collection '{collection}' holds embeddings of {origin}, and needs the folder with that model and its "
            f"settings, as --model-dir. Cause: {'; '.join(found)}"
        )

    def _candidates(self, name: str) -> list[Extractor]:
        """Returns one for each folder that has this extractor's files or, if none has, one for the first folder."""
        given = self.model_dir or os.environ.get(MODEL_DIR_VARIABLE, "").split(os.pathsep)
        listed = [given] if isinstance(given, str | PathLike) else given
        folders = list(dict.fromkeys(Path(each).expanduser() for each in listed if each))
        holding: list[Path | None] = [each for each in folders if name in MARKERS and (each / MARKERS[name]).is_file()]
        made = [
            Extractor(name, model_dir=each, largest_face=self.largest_face, allow_poor_photos=self.allow_poor_photos)
            for each in holding or [next(iter(folders), None)]
        ]
        for each in made:
            each._effort = self.effort
        return made
