"""The files in a role's folder: settings in TOML for people to edit, and keys in JSON. Each has a format number."""

import os
import textwrap
import tomllib
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, TypeVar, cast

import tomlkit
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.locked_files import Locked

T = TypeVar("T")
KEYS = "keys.json"
_LARGEST_FILE = 2**28
Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32)]
Secret32 = Annotated[Bytes32, Field(repr=False)]
MODEL_CONFIG = ConfigDict(
    frozen=True,
    validate_by_name=True,
    serialize_by_alias=True,
    extra="forbid",
    ser_json_bytes="base64",
    val_json_bytes="base64",
    hide_input_in_errors=True,
)


def _check_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError("write it as HOST:PORT, such as 127.0.0.1:7461")
    return address


def _joined(addresses: object) -> object:
    return ",".join(map(str, addresses)) if isinstance(addresses, list) else addresses


def _check_addresses(addresses: str) -> str:
    return ",".join(_check_address(each.strip()) for each in addresses.split(","))


Address = Annotated[str, AfterValidator(_check_address)]
Addresses = Annotated[str, BeforeValidator(_joined), AfterValidator(_check_addresses)]
"""Several addresses are written as a list, or as one text with commas."""


def private(path: str, flags: int) -> int:
    """Serves as the opener for `open`, so that a new file can be read by its owner alone."""
    return os.open(path, flags, 0o600)


def write_new(path: Path, content: bytes) -> None:
    """Writes a new private file. It never overwrites one, and removes one that it cannot write whole."""
    with open(path, "xb", buffering=0, opener=private) as file:
        try:
            while content:
                content = content[file.write(content) :]
            os.fsync(file.fileno())
        except OSError as error:
            path.unlink()
            raise OSError(error.errno, error.strerror, str(path)) from None


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Replaces files so that none is ever half written.

    All are written in full before any is put in place, so a full disk changes none.
    """
    staged = {path: path.with_name(f"{path.name}.new") for path in contents}
    try:
        for path, content in contents.items():
            staged[path].unlink(missing_ok=True)
            write_new(staged[path], content)
        for path in contents:
            staged[path].replace(path)
    finally:
        for path in staged.values():
            with suppress(OSError):
                path.unlink()
    for folder in {path.parent for path in contents}:
        directory = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def replace_file(path: Path, content: bytes) -> None:
    replace_files({path: content})


def is_locked(content: bytes) -> bool:
    return b'"lock":' in content[:100]


def read_secret(content: bytes, passphrase: str | None) -> bytes:
    return Locked.model_validate_json(content).open(passphrase) if is_locked(content) else content


def secret_content(content: bytes, passphrase: str | None) -> bytes:
    return Locked.of(content, passphrase).model_dump_json(indent=2).encode() if passphrase else content


def role_of(folder: Path) -> str:
    for role in ("server", "keyholder", "client"):
        if (folder / f"{role}.toml").exists():
            return role
    raise InvalidInputError(f"{folder} is not one of the folders that `veilmatch init` wrote")


def read_file(path: Path, role: str, parse: Callable[[bytes], T]) -> T:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InvalidInputError("it is far too large")
        return parse(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InvalidInputError(f"there is no {path}; give the '{role}' folder that `veilmatch init` wrote") from None
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        if place == "format":
            raise InvalidInputError(f"{path} was written by a newer veilmatch; upgrade this one") from None
        raise InvalidInputError(f"{path} is not valid: {place or 'JSON'}: {fault['msg']}") from None
    except InvalidInputError as error:
        raise InvalidInputError(f"cannot open {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid: {error}") from None


class _Stored(BaseModel):
    model_config = MODEL_CONFIG
    role: ClassVar[str]
    dropped: ClassVar[tuple[str, ...]] = ()
    """Fields that an earlier release wrote, and that no longer mean anything."""

    format: Literal[1, 2] = Field(default=1, description="The version of this file's format. Leave it as it is.")

    @model_validator(mode="before")
    @classmethod
    def _without_dropped(cls, fields: object) -> object:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if name not in cls.dropped}
        return fields


class SettingsFile(_Stored):
    """The file `ROLE.toml`, with each field's description as a comment. `VEILMATCH_ROLE_FIELD` overrides a field."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        variables = {name: f"VEILMATCH_{cls.role}_{name}".upper() for name in cls.model_fields}
        given = {name: os.environ[variable] for name, variable in variables.items() if variable in os.environ}

        def parse(content: bytes) -> SettingsFile:
            try:
                return cls.model_validate(tomllib.loads(content.decode("utf-8-sig")) | given)
            except ValidationError as error:
                fault = error.errors()[0]
                if (name := str(fault["loc"][0])) in given:
                    raise InvalidInputError(
                        f"{variables[name]}, which overrides it, is not valid: {fault['msg']}"
                    ) from None
                raise

        return cast(Self, read_file(folder / f"{cls.role}.toml", cls.role, parse))

    def save(self, folder: Path) -> None:
        document = tomlkit.document()
        for name, field in type(self).model_fields.items():
            if field.description:
                document.add(tomlkit.nl())
            for line in textwrap.wrap(field.description or "", 100):
                document.add(tomlkit.comment(line))
            document.add(name, getattr(self, name))
        write_new(folder / f"{self.role}.toml", (document.as_string().strip() + "\n").encode())


class KeysFile(_Stored):
    """A JSON file of keys, with bytes in base64url. It may be locked with a passphrase."""

    file_name: ClassVar[str] = KEYS

    @classmethod
    def load(cls, folder: Path, passphrase: str | None = None) -> Self:
        path = folder / cls.file_name
        keys = cls.read(path, passphrase)
        if cls.file_name == KEYS and path.stat().st_mode & 0o077:
            warnings.warn(f"others can read {path}; run chmod 600 on it", stacklevel=2)
        return keys

    @classmethod
    def read(cls, path: Path, passphrase: str | None = None) -> Self:
        return read_file(path, cls.role, lambda content: cls.model_validate_json(read_secret(content, passphrase)))

    def save(self, folder: Path) -> None:
        write_new(folder / self.file_name, self._content())

    def replace(self, folder: Path, passphrase: str | None) -> None:
        replace_file(path := folder / self.file_name, self.replacing(path, passphrase))

    def replacing(self, path: Path, passphrase: str | None) -> bytes:
        """Returns what to write in place of a file. It stays locked if it was, and a stale passphrase is refused."""
        self.read(path, passphrase)
        return secret_content(self._content(), passphrase if is_locked(path.read_bytes()) else None)

    def _content(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"
