"""`onnx.toml`, which lies beside a user's own model and says how to feed it."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field

from veilmatch.shared.errors import ModelError
from veilmatch.shared.folders import MODEL_CONFIG, read_file

FILE_NAME = "onnx.toml"
_EXAMPLE = 'model = "FILE.onnx", size = 112, channels = "RGB", mean = 127.5 and scale = 127.5'

_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Positive = Annotated[_Finite, Field(gt=0)]
_FOR_EACH_CHANNEL = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value] * 3)


class OnnxSettings(BaseModel):
    """The model gets (pixel − mean) / scale, with pixels from 0 to 255. A wrong guess would go unseen: none is made."""

    model_config = MODEL_CONFIG

    model: str
    size: int = Field(default=112, ge=16, le=1_024)
    channels: Annotated[Literal["RGB", "BGR"], BeforeValidator(lambda value: str(value).upper())]
    mean: Annotated[tuple[_Finite, _Finite, _Finite], _FOR_EACH_CHANNEL]
    scale: Annotated[tuple[_Positive, _Positive, _Positive], _FOR_EACH_CHANNEL]
    threshold: float | None = Field(default=None, ge=-1, le=1)

    @classmethod
    def load(cls, folder: Path | None) -> Self:
        if folder is None or not (folder / FILE_NAME).is_file():
            where = f"in {folder}" if folder else "in a folder, and give that with --model-dir"
            raise ModelError(
                f"the onnx extractor needs your model and a file {FILE_NAME} with lines like {_EXAMPLE}; "
                f"put both {where}"
            )
        return read_file(
            folder / FILE_NAME, "model", lambda content: cls.model_validate(tomllib.loads(content.decode("utf-8-sig")))
        )
