"""The bytes of one query: between a client and the services, and between a device and a gateway."""

import dataclasses
import json
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from veilmatch.client.carrying import Sealed
from veilmatch.client.client import Client
from veilmatch.gateway import bodies
from veilmatch.shared import schemes
from veilmatch.shared.arrays import Floats
from veilmatch.shared.protocol import sealed
from veilmatch.shared.schemes.quantised import Quantised


@dataclass(frozen=True)
class Traffic:
    """The bytes of one query. Each figure adds up both directions."""

    client: int
    """The client's bytes on the wire, over connections that are open already."""
    device_embedding: int
    """The bodies of the request and the answer."""
    device_sealed: int | None
    """The bodies of a sealed query and its challenge, or None for a scheme that takes no sealed samples."""


class Relay:
    """Listens on loopback, passes every connection on to `target`, and counts the bytes."""

    def __init__(self, target: str) -> None:
        host, _, port = target.rpartition(":")
        self._target, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.sizes, self.sockets = list[int](), [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in self.sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # Closing alone would leave `accept` and `recv` waiting.

    def chunks(self, source: socket.socket) -> Iterator[bytes]:
        while chunk := source.recv(2**16):
            self.sizes.append(len(chunk))
            yield chunk

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    ends = near, socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self.sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for chunk in self.chunks(source):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)


def measure(client: Client, name: str, embedding: Floats, subject: str | None = None, group: str = "") -> Traffic:
    """Makes one verification of a `subject` or a `group`, or else one search. It is sealed if the scheme allows."""
    claim = {"subject": subject} if subject else {"group": group} if group else {}
    plain = {"embedding": embedding.tolist()}
    purpose: sealed.Purpose = "verify" if claim else "identify"
    with _relayed(client) as (relayed, relays):
        collection, sealing = relayed.collection(name), []
        sample: Floats | Sealed = embedding
        members = collection.group(group) if group else None
        if issubclass(schemes.named(collection.scheme), Quantised):
            challenge = members.challenge() if members else collection.challenge(purpose, subject)
            given = sealed.Challenge.model_validate_json(json.dumps(challenge))
            sample = Sealed(sealed.seal(embedding, given, client._session.party.server_keys))
            sealing = [{"purpose": purpose, **claim}, challenge, {**claim, "sample": {"sealed": sample.text}}]
        collection._protector.protection()  # A client fetches the public keys only once.
        before = sum(sum(each.sizes) for each in relays)
        if claim:
            decision = members.verify(sample) if members else collection.verify(claim["subject"], sample)
            answer = dict(bodies.Verified(accepted=decision.accepted, token=decision.token))
        else:
            found = collection.identify(sample)
            answer = dict(bodies.Identified(subjects=found.subjects, token=found.token))
        on_the_wire = sum(sum(each.sizes) for each in relays) - before
    return Traffic(on_the_wire, _size({**claim, "sample": plain}, answer), _size(*sealing, answer) if sealing else None)


@contextmanager
def _relayed(client: Client) -> Iterator[tuple[Client, list[Relay]]]:
    profile = client._session.profile
    server, keyholder = profile.services.server, profile.services.keyholder
    with closing(Relay(server.address)) as first, closing(Relay(keyholder.address)) as second:
        services = dataclasses.replace(
            profile.services,
            server=dataclasses.replace(server, address=first.address),
            keyholder=dataclasses.replace(keyholder, address=second.address),
        )
        with Client(dataclasses.replace(profile, services=services)) as relayed:
            relayed.ping()
            yield relayed, [first, second]


def _size(*sent: object) -> int:
    return sum(len(json.dumps(each, separators=(",", ":"), ensure_ascii=False).encode()) for each in sent)
