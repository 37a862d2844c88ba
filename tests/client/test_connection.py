"""What is tried again, against a mock service on loopback."""

import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status
from tenacity import wait_fixed

from tests.deployments import Proxy, free_ports
from veilmatch import ServiceError, UnavailableError
from veilmatch.client import connection
from veilmatch.deployment import certificates
from veilmatch.shared.access import Endpoint

CODES = {"OVERLOADED": grpc.StatusCode.RESOURCE_EXHAUSTED, "UNAVAILABLE": grpc.StatusCode.UNAVAILABLE}
KINDS = {
    "call": lambda link, **how: link.call(link.channel.unary_unary("/mock/one"), b"ab", **how),
    "send": lambda link, **how: link.send(
        link.channel.stream_unary("/mock/one", bytes), map(Part, [b"a", b"b"]), **how
    ),
    "receive": lambda link: b"".join(link.receive(link.channel.unary_stream("/mock/one"), b"ab")),
    "exchange": lambda link, once=False: b"".join(
        link.exchange(link.channel.stream_stream("/mock/one", bytes), map(Part, [b"a", b"b"]), once=once)
    ),
}


class Part(bytes):
    ByteSize = bytes.__len__


class Mock:
    """Echoes its requests as one, once it has failed for each of `failures`."""

    def __init__(self, folder):
        certificates.create_identity(folder, "server", "127.0.0.1")
        self.certificate, self.failures = (folder / "tls.crt").read_bytes(), []
        handlers = {"one": grpc.stream_unary_rpc_method_handler(self.echo)}
        self.server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("mock", handlers)])
        identity = grpc.ssl_server_credentials([((folder / "tls.key").read_bytes(), self.certificate)])
        self.port = self.server.add_secure_port("127.0.0.1:0", identity)
        self.server.start()

    def echo(self, requests, context):
        first = next(requests)
        if self.failures:
            reason = self.failures.pop()
            status = status_pb2.Status(code=CODES[reason].value[0], message="not now")
            status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason))
            context.abort_with_status(rpc_status.to_status(status))
        time.sleep(0.005)
        return first + b"".join(requests)

    def connect(self, port=None):
        endpoint = Endpoint(f"127.0.0.1:{port or self.port}", self.certificate, b"", "token")
        return closing(connection.Connection("server", endpoint, timeout=10))


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_PAUSES", wait_fixed(0.001))
    service = Mock(tmp_path)
    yield service
    service.server.stop(None)


@pytest.mark.parametrize("reason", CODES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_call_is_sent_whole_up_to_five_times(mock, kind, reason):
    with mock.connect() as link:
        mock.failures = [reason] * 4
        assert KINDS[kind](link) == b"ab"
        mock.failures = [reason] * 6
        with pytest.raises(UnavailableError, match="not now"):
            KINDS[kind](link)
    assert len(mock.failures) == 1


@pytest.mark.parametrize("kind", ["call", "send", "exchange"])
def test_what_may_be_done_only_once_is_repeated_only_if_it_was_not_begun(mock, kind):
    with mock.connect() as link:
        mock.failures = ["OVERLOADED"] * 2
        assert KINDS[kind](link, once=True) == b"ab"
        mock.failures = ["UNAVAILABLE"]
        with pytest.raises(UnavailableError):
            KINDS[kind](link, once=True)


def test_a_long_stream_is_not_kept_and_is_never_sent_again_in_part():
    class Request:
        ByteSize = staticmethod(lambda: 2**20)

    made = weakref.WeakSet()

    def requests():
        for _ in range(500):
            made.add(request := Request())
            yield request

    with connection._replayable(requests()) as carried:
        assert (sum(1 for _ in carried()), 5 < len(made) < 20) == (500, True)
    assert len(made) == 0
    with pytest.raises(UnavailableError, match="part of the way"), connection._replayable(requests()) as carried:
        [*carried(), *carried()]


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)


@pytest.mark.parametrize("kind", ["call", "receive"])
def test_calls_that_lose_their_connection_for_good_fail_and_do_not_stall(mock, kind):
    answers, errors = threading.Semaphore(0), []

    def keep_calling(link):
        try:
            while KINDS[kind](link):
                answers.release()
        except UnavailableError as error:
            errors.append(str(error))

    with socket.create_server(("127.0.0.1", 0)) as proxy, mock.connect(proxy.getsockname()[1]) as link:
        callers = [threading.Thread(target=keep_calling, args=[link], daemon=True) for _ in range(8)]
        for caller in callers:
            caller.start()
        with proxy.accept()[0] as near, socket.create_connection(("127.0.0.1", mock.port)) as far:
            proxy.close()
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends, daemon=True).start()
            assert all(answers.acquire(timeout=10) for _ in range(20))
            near.shutdown(socket.SHUT_RDWR)
            far.shutdown(socket.SHUT_RDWR)
        for caller in callers:
            caller.join(15)
        assert ["cannot reach" in each for each in errors] == [True] * 8


def test_a_connection_that_goes_silent_is_replaced(mock, monkeypatch):
    sooner = [
        (name, value // 20 if "keepalive_t" in name or "ping_t" in name else value)
        for name, value in connection._OPTIONS
    ]
    monkeypatch.setattr(connection, "_OPTIONS", sooner)
    with closing(Proxy(mock.port)) as router, mock.connect(router.port) as link:
        assert KINDS["call"](link) == b"ab"
        router.freeze()
        assert KINDS["call"](link) == b"ab"


def test_a_service_that_is_down_behind_a_proxy_is_not_taken_for_a_wrong_certificate(mock):
    with (
        closing(Proxy(free_ports()[0])) as proxy,
        mock.connect(proxy.port) as link,
        pytest.raises(UnavailableError, match="is it running"),
    ):
        KINDS["call"](link)


def test_an_expired_certificate_is_called_so(tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "_LIFETIME", timedelta(hours=-1))
    service = Mock(tmp_path)
    with service.connect() as link, pytest.raises(ServiceError, match="has expired"):
        KINDS["call"](link, once=True)
    service.server.stop(None)


@pytest.mark.parametrize("kind", ["call", "send", "exchange"])
def test_a_call_moves_on_to_the_next_address_even_if_it_may_be_done_only_once(mock, kind):
    for _ in range(4):  # The first address is drawn at random.
        with mock.connect(f"{free_ports()[0]},127.0.0.1:{mock.port}") as link:
            assert KINDS[kind](link, once=True) == b"ab"
