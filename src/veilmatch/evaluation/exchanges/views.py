"""Each party's view of one exchange: all that it receives, and all that its own keys open.

Messages are taken apart by their descriptors, so a field that is added to the protocol is audited with no change here.
"""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from google.protobuf.message import Message

from veilmatch.client.collection import Collection
from veilmatch.evaluation.exchanges.taps import Passed
from veilmatch.evaluation.simulation.devices import Request
from veilmatch.keyholder.folder import KeyHolderKeys
from veilmatch.server.folder import ServerKeys
from veilmatch.server.storage.keyring import share_secret
from veilmatch.service.database import Database
from veilmatch.shared import limits, packing, wire
from veilmatch.shared.arrays import Codes, Integers
from veilmatch.shared.encryption import labels, locks
from veilmatch.shared.encryption.checks import sums_of
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, RESULT, Reading
from veilmatch.shared.encryption.lanes import centred
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import parties, results, sealed
from veilmatch.v1 import common_pb2, keyholder_pb2, query_pb2, sealed_pb2, storage_pb2

View = dict[str, Codes]
"""The numbers in each field, under its name. Bytes that hold no numbers are an array of `uint8`."""
SERVER, KEYHOLDER, GATEWAY, DEVICE = "Server", "Key holder", "Gateway", "Device"
SIZES, TIMES = "Network, sizes", "Network, times"
SAMPLE, FOR_EACH_TEMPLATE = "the sample", "for each template"
"""Fields whose names start with these are the device's own sample, and a number for each template of the gallery."""
_LONGEST_WHOLE, _ENDS = 1_024, 64
"""A longer field of bytes, such as a ciphertext, is cut down to its two ends."""
_MOST_REPEATS = 4
_SIGNED: dict[str, type[Message]] = {
    "header": keyholder_pb2.ResultHeader,
    "decision": common_pb2.Decision,
    "receipt": keyholder_pb2.Receipt,
}


@dataclass(frozen=True)
class Exchange:
    """All that crossed the three links while a device presented one face."""

    device: Sequence[Request]
    server: Sequence[Passed]
    keyholder: Sequence[Passed]


@dataclass(frozen=True)
class Gallery:
    collection: Collection
    places: Mapping[bytes, int]
    """The number of each pseudonym."""
    hashed: Codes | None
    """The codes in that order, as the server stores them, unless they are encrypted."""


class Observer:
    """Works out what each party sees.

    It has the folders of all the parties, and opens for each only what that party's own keys open.
    """

    def __init__(self, folder: Path, database: Database) -> None:
        server, keyholder = ServerKeys.load(folder / "server"), KeyHolderKeys.load(folder / "keyholder")
        secret = share_secret(database, Key(server.storage_key))
        keys = {"link_keys": server.link_keys, "share_secret": lambda: secret, "spend_share": lambda *_: True}
        self._service = cast(parties.Server, SimpleNamespace(**keys))
        self._decryption_keys = {
            public.key_id: private
            for each in keyholder.generations
            for public, private in zip(each.public_keys, each.decryption_keys, strict=True)
        }

    def views(self, exchange: Exchange, gallery: Gallery) -> dict[str, View]:
        server, keyholder = (list(_named(link)) for link in (exchange.server, exchange.keyholder))
        answers = [(name, each) for name, each in server + keyholder if name.split()[0].endswith("Response")]
        device = {name: each for request in exchange.device for name, each in _fields(request.call, request.answer)}
        crossing = list(_crossing(exchange))
        times = np.sort([time for _, _, time in crossing])
        return {
            SERVER: _all_fields(server) | dict(self._server(server, gallery)),
            KEYHOLDER: _all_fields(keyholder) | dict(self._keyholder(keyholder, gallery)),
            GATEWAY: _all_fields(answers) | device | dict(_gateway(exchange.device[-1], answers, gallery)),
            DEVICE: device,
            SIZES: {f"size of {name}": np.array([size]) for name, size, _ in crossing},
            TIMES: {f"time of {name}": np.array([time - times[0]]) for name, _, time in crossing}
            | {f"pause before message {number}": np.array([gap]) for number, gap in enumerate(np.diff(times), 2)},
        }

    def _server(self, messages: Sequence[tuple[str, Message]], gallery: Gallery) -> Iterator[tuple[str, Codes]]:
        scheme = gallery.collection._protector.scheme
        for split in _within(messages, sealed_pb2.Split):
            for share in split.sealed:
                rest = sealed.spend_shares(self._service, [share], share.terms, scheme.layout.singly())
                yield "the server's share, opened", centred(rest[0])
        for _, request in messages:
            if gallery.hashed is not None and (symbols := getattr(getattr(request, "probe", None), "symbols", b"")):
                probe = packing.unpack(symbols, scheme.alphabet, scheme.length)
                scores = scheme.compare(gallery.hashed, probe[None])[:, 0]
                yield "the hashed probe", probe
                if isinstance(request, query_pb2.VerifySubjectRequest):
                    yield "the score", scores[[gallery.places[request.pseudonym]]]
                else:
                    yield f"{FOR_EACH_TEMPLATE}, its score", scores

    def _keyholder(self, messages: Sequence[tuple[str, Message]], gallery: Gallery) -> Iterator[tuple[str, Codes]]:
        """Decrypts every result. An enrolment can have two, since it looks for the face among those enrolled."""
        parts = [each for each in _within(messages, keyholder_pb2.MaskedResult) if each.products]
        offsets = [each.encrypted_offsets for each in _within(messages, keyholder_pb2.CompareRequest)]
        for start in (at for at, each in enumerate(parts) if each.HasField("header")):
            header = keyholder_pb2.ResultHeader.FromString(parts[start].header.body)
            purpose, sums, roster = (
                common_pb2.Purpose.Name(header.claim.purpose),
                dict[Reading, list[Integers]](),
                list[bytes](),
            )
            for product in results.read(self._service, header, parts[start:]):
                slots = self._decryption_keys[product.key_id].decrypt(product.coefficients, RESULT)
                sums.setdefault(product.reading, []).append(sums_of(product, slots))
                roster += storage_pb2.Roster.FromString(product.roster).pseudonyms
                yield f"decrypted slots of {product.reading.name.lower()} ({purpose})", centred(slots[:_LONGEST_WHOLE])
                yield f"mask sums of {product.reading.name.lower()} ({purpose})", centred(product.mask_sums)
            numbers: View = {
                f"decrypted {kind.name.lower()}": centred(np.concatenate(each)) for kind, each in sums.items()
            }
            if Reading.SCORES in sums:
                values = numbers["decrypted scores"]
                # Were one offset used for all templates, these would be the gaps between their scores.
                gaps = centred(values - values[0])
                numbers["gaps between decrypted scores"] = gaps - np.median(gaps)
                for each in filter(None, offsets):
                    opened = results.key_of(self._service, header, "offsets").decrypt(each, b"")
                    numbers["revealed scores"] = centred(values - wire.read_numbers(opened))
            searched = bool(roster) and set(roster) == gallery.places.keys()
            for name, each in numbers.items():
                if searched and "scores" in name:
                    yield f"{FOR_EACH_TEMPLATE}, {name}", each[np.argsort([gallery.places[who] for who in roster])]
                else:
                    yield f"{name} ({purpose})", each


def _gateway(last: Request, answers: Sequence[tuple[str, Message]], gallery: Gallery) -> Iterator[tuple[str, Codes]]:
    sample = last.sent.get("sample") or last.sent["samples"][0]
    if "embedding" in sample:
        yield SAMPLE, np.array(sample["embedding"])
    else:
        collection, terms = gallery.collection, sealed.parse(sample["sealed"]).terms
        yield from _fields("the sealed sample", sealed.parse(sample["sealed"]))
        pad, _ = sealed.open_as_client(sample["sealed"], collection._keys.key, terms, collection.dimension)
        yield "the gateway's share, opened", centred(pad)
    ours = b"".join(each.locks for each in _within(answers, query_pb2.Outcome))
    theirs = b"".join(each.openers for each in _within(answers, keyholder_pb2.CompareResponse))
    if ours and len(ours) == len(theirs):
        entries = (np.frombuffer(ours, "<u4") ^ np.frombuffer(theirs, "<u4")).reshape(-1, 4)
        hits: Integers = np.flatnonzero(entries[:, -1] >> 32 - labels.ZEROS == 0)
        yield "positions of the locks that opened", hits // locks.LEVELS
        yield "levels of the locks that opened", hits % locks.LEVELS
        yield "contents of the locks that opened", entries[hits].ravel()[:_LONGEST_WHOLE].astype(np.float64)


def _named(link: Sequence[Passed]) -> Iterator[tuple[str, Message]]:
    return ((name, each.message) for name, each in _numbered(link))


def _numbered(link: Sequence[Passed]) -> Iterator[tuple[str, Passed]]:
    counts: Counter[str] = Counter()
    for each in link:
        counts[each.name] += 1
        yield f"{each.name} {counts[each.name]}", each


def _crossing(exchange: Exchange) -> Iterator[tuple[str, int, float]]:
    """Yields the name, the size and the time of each message on any link."""
    for request in exchange.device:
        names = (f"the device's {request.call} {way}" for way in ("request", "answer"))
        yield from zip(names, request.sizes, request.times, strict=True)
    for link in (exchange.server, exchange.keyholder):
        yield from ((name, each.message.ByteSize(), each.time) for name, each in _numbered(link))


def _within(messages: Sequence[tuple[str, Message]], kind: type[Message]) -> Iterator[Any]:
    """Yields the messages of one kind, at any depth."""
    for _, message in messages:
        if isinstance(message, kind):
            yield message
        yield from _within([("", each) for _, each in message.ListFields() if isinstance(each, Message)], kind)


def _all_fields(messages: Sequence[tuple[str, Message]]) -> View:
    return {field: numbers for name, message in messages for field, numbers in _fields(name, message)}


def _fields(name: str, value: Any) -> Iterator[tuple[str, Codes]]:
    """Takes apart a message or a JSON value."""
    last = name.rpartition(".")[2]
    if isinstance(value, common_pb2.Signed) and last in _SIGNED:
        yield from _fields(f"{name}.signature", value.signature)
        value = _SIGNED[last].FromString(value.body)
    elif last == "token" and isinstance(value, str):
        yield from _fields(f"{name}.text", value)
        value = json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))
    if isinstance(value, Message):
        value = {field.name: each for field, each in value.ListFields()}
    if isinstance(value, int | float):
        yield name, np.array([value], np.float64)
    elif isinstance(value, str | bytes):
        yield from _bytes(name, value.encode() if isinstance(value, str) else value)
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _fields(f"{name}.{key}", each)
    elif value is not None:
        yield f"{name}, count", np.array([len(value)])
        for number, each in enumerate(list(value)[:_MOST_REPEATS], 1):
            yield from _fields(f"{name}.{number}", each)


def _bytes(name: str, data: bytes) -> Iterator[tuple[str, Codes]]:
    yield f"{name}, size", np.array([len(data)])
    if len(data) > 4 * _MOST_REPEATS and not len(data) % 4 and np.frombuffer(data, "<u4").max() < PLAIN_MODULUS:
        yield name, centred(wire.read_numbers(data))[: limits.DIMENSIONS[-1]]
    else:
        yield name, np.frombuffer(data if len(data) <= _LONGEST_WHOLE else data[:_ENDS] + data[-_ENDS:], np.uint8)
