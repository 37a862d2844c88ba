"""How one client reads photos."""

from dataclasses import dataclass, field
from os import PathLike

from veilmatch.inputs.extractors.extractor import Extractor
from veilmatch.shared.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class PhotoReader:
    model_dir: str | PathLike[str] | None = None
    largest_face: bool = False
    allow_poor_photos: bool = False
    workers: int = 0
    """For folders of photos. The SDK starts none: each would run the caller's script again."""
    progress: Progress = silent
    _extractors: dict[str, Extractor] = field(default_factory=dict, init=False, repr=False)

    def extractor(self, name: str) -> Extractor:
        """The same one each time, so that its model is loaded once."""
        made = Extractor(
            name, model_dir=self.model_dir, largest_face=self.largest_face, allow_poor_photos=self.allow_poor_photos
        )
        return self._extractors.setdefault(name, made)
