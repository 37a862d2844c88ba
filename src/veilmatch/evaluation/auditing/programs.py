"""A scheme that is a program in any language. It reads a line of JSON from its standard input, and answers with one."""

import json
import shlex
import subprocess
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.base import Scheme

PATIENCE_SECONDS = 60
_LONGEST_ANSWER = 2**28


@dataclass(frozen=True)
class Command:
    line: str
    """The command line. It is split into words as a shell would, but no shell runs it."""

    def __str__(self) -> str:
        return self.line


class _Conversation:
    """A running program. It is ended once nothing refers to it."""

    def __init__(self, command: Command) -> None:
        self.command = command
        try:
            self._process = subprocess.Popen(shlex.split(command.line), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except (OSError, ValueError, IndexError) as error:
            raise InvalidInputError(f"cannot start the program {command.line!r}: {error}") from None
        weakref.finalize(self, _end, self._process)

    def ask(self, request: str, **fields: object) -> dict[str, Any]:
        process = self._process
        assert process.stdin
        assert process.stdout
        deadline = threading.Timer(PATIENCE_SECONDS, process.kill)
        deadline.start()
        try:
            process.stdin.write(json.dumps({"request": request, **fields}).encode() + b"\n")
            process.stdin.flush()
            line = process.stdout.readline(_LONGEST_ANSWER)
        except BrokenPipeError:
            line = b""
        finally:
            late = deadline.finished.is_set() or not deadline.is_alive()
            deadline.cancel()
        if not line:
            waited = f"took over {PATIENCE_SECONDS} s; it must flush its output after each line"
            raise self.fault(request, waited if late else "ended without an answer")
        try:
            answer = dict(json.loads(line))
        except (ValueError, TypeError):
            raise self.fault(
                request, f"wrote {line[:60]!r}, which is not a JSON object; log to standard error"
            ) from None
        if "error" in answer:
            raise self.fault(request, f"answered: {str(answer['error'])[:300]}")
        return answer

    def fault(self, request: str, problem: str) -> InvalidInputError:
        return InvalidInputError(f"asked to {request!r}, the program {self.command.line!r} {problem}")


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=2)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class _Program(Scheme):
    conversation: _Conversation

    def encode(self, vectors: Floats, key: Key) -> Any:
        return self._protect("encode", vectors, key)

    def _protect(self, request: str, vectors: Floats, key: Key) -> Any:
        answer = self.conversation.ask(request, key=key.secret.hex(), vectors=vectors.round(8).tolist())
        try:
            return [bytes.fromhex(each) if isinstance(each, str) else each for each in answer["templates"]]
        except (KeyError, TypeError, ValueError):
            problem = 'must answer with "templates": a string of hex, or a list of numbers, for each vector'
            raise self.conversation.fault(request, problem) from None

    def _encode_probes(self, vectors: Floats, key: Key) -> Any:
        return self._protect("encode_probes", vectors, key)

    def _compare(self, templates: Codes, probes: Codes, key: Key | None = None) -> Any:
        fields: dict[str, object] = {"key": key.secret.hex()} if key else {}
        for name, rows in (("templates", templates), ("probes", probes)):
            fields[name] = [row.hex() if isinstance(row, bytes) else row.tolist() for row in rows]
        request = "compare_with_key" if key else "compare"
        try:
            return np.array(self.conversation.ask(request, **fields)["scores"], np.float64)
        except InvalidInputError:
            raise
        except (KeyError, TypeError, ValueError):
            problem = 'must answer with "scores": for each template, a list with a number or a boolean for each probe'
            raise self.conversation.fault(request, problem) from None


_OPTIONAL = {
    "encode_probes": _Program._encode_probes,
    "compare": _Program._compare,
    "compare_with_key": _Program._compare,
}


def start(command: Command, dimension: int) -> Scheme:
    """Starts a program, and returns it as a scheme with the optional methods that it says it answers."""
    conversation = _Conversation(command)
    about = conversation.ask("describe", dimension=dimension)
    answers, alphabet = about.get("answers", []), about.get("alphabet", 2)
    if not isinstance(answers, list) or not set(map(str, answers)) <= {"encode", *_OPTIONAL}:
        raise conversation.fault("describe", f'may list under "answers" only {", ".join(_OPTIONAL)}')
    members = {each: _OPTIONAL[each] for each in answers if each != "encode"}
    name = str(about.get("name", Path(shlex.split(command.line)[-1]).stem))
    scheme: _Program = type("Program", (_Program,), {"name": name, "alphabet": alphabet, **members})(dimension)
    scheme.conversation = conversation
    return scheme
