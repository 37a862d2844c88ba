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
    """How to feed a user's own model. A wrong guess at its colours or scaling would go unseen, so none is made."""

    model_config = MODEL_CONFIG

    model: str = Field(description="The name of the model's ONNX file, in this folder.")
    size: int = Field(default=112, ge=16, le=1_024, description="The side of the model's square input, in pixels.")
    channels: Annotated[Literal["RGB", "BGR"], BeforeValidator(lambda value: str(value).upper())] = Field(
        description="The order in which the model takes the colours: RGB or BGR."
    )
    mean: Annotated[tuple[_Finite, _Finite, _Finite], _FOR_EACH_CHANNEL] = Field(
        description="The model gets (pixel − mean) / scale, with pixels from 0 to 255. "
        "Give one number, or one for each channel in the order of `channels`."
    )
    scale: Annotated[tuple[_Positive, _Positive, _Positive], _FOR_EACH_CHANNEL] = Field(
        description="Each pixel is divided by this once `mean` is taken off. Give one number, or one for each channel."
    )
    threshold: float | None = Field(
        default=None,
        ge=-1,
        le=1,
        description="The lowest cosine that is a match, in a collection that is not calibrated.",
    )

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
