"""Every call is admitted, authenticated, authorised, answered and logged here, and its errors become statuses."""

import logging
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any, NoReturn

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from veilmatch.service import authorisation, logs
from veilmatch.service.admission import Admission, Call
from veilmatch.service.credentials import Credentials, EndedError
from veilmatch.service.spooling import spooled
from veilmatch.service.watching import Watch
from veilmatch.shared.access import ADMINISTER, GATEWAY_METADATA, administers_all, token_digest
from veilmatch.shared.errors import (
    ON_THE_WIRE,
    InvalidInputError,
    RateLimitedError,
    Reason,
    ServiceError,
    VeilmatchError,
)

_log = logging.getLogger(__name__)


class Handler:
    """A handler serves one RPC.

    For an RPC `DoThis`, one of `parts` has a method `do_this(request, caller)` with an `@rpc` rule. Where the RPC has a
    stream, that method takes or returns an iterator.
    """

    def __init__(
        self,
        method: MethodDescriptor,
        parts: Sequence[object],
        credentials: Credentials,
        admission: Admission,
        watch: Watch,
    ) -> None:
        name = re.sub(r"\B([A-Z])", r"_\1", method.name).lower()
        self._answer = next(getattr(each, name) for each in parts if hasattr(each, name))
        self._rule: authorisation.Rule = self._answer.rule
        self._parse = partial(_parse, message_factory.GetMessageClass(method.input_type))
        self._method = method
        self._credentials = credentials
        self._admission = admission
        self._watch = watch

    def for_grpc(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Every RPC is served as if its client streamed, so that gRPC reads no request before the call is admitted."""
        if self._method.server_streaming:
            return grpc.stream_stream_rpc_method_handler(self._streamed_responses)
        return grpc.stream_unary_rpc_method_handler(self._unary_response)

    def _unary_response(self, bodies: Iterator[bytes], context: grpc.ServicerContext) -> Any:
        with self._serving(bodies, context) as (call, answer), self._admission.turn(call):
            return answer().SerializeToString()

    def _streamed_responses(self, bodies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        def responses() -> Generator[bytes]:
            with self._admission.turn(call), closing(answer()) as each:
                yield from (response.SerializeToString() for response in each)

        pace = spooled if self._rule.spooled else lambda each: each
        with self._serving(bodies, context) as (call, answer), closing(pace(responses())) as made:
            for body in made:
                with call.waiting():
                    yield body

    def _requests(self, bodies: Iterator[bytes], call: Call) -> Iterator[Message]:
        while True:
            with call.waiting():
                body = next(bodies, None)
            if body is None:
                return
            yield self._parse(body)

    @contextmanager
    def _serving(
        self, bodies: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[tuple[Call, Callable[[], Any]]]:
        method, start = self._method, time.perf_counter()
        name, gateway, target, outcome = None, None, None, "CANCELLED"
        try:
            self._watch.check_not_frozen()
            with self._admission.entering(context, stream=self._rule.long) as call:
                token, gateway_token = _token(context, "authorization"), _token(context, GATEWAY_METADATA)
                caller, gateway = self._credentials.authenticate(token, gateway_token)
                digest, call.gateway_digest = token_digest(token), token_digest(gateway_token) if gateway else b""
                name, administration = caller.name, self._rule.rights == (ADMINISTER,)
                self._rule.check_rights(caller)
                self._admission.admit(call, digest, administration=administration and administers_all(caller))
                requests = self._requests(bodies, call)
                first = next(requests, self._parse(b""))
                authorisation.check_target(target := self._rule.target_of(first), caller)
                yield (
                    call,
                    partial(self._answer, chain([first], requests) if method.client_streaming else first, caller),
                )
            outcome = "OK"
        except VeilmatchError as error:
            outcome, name = error.reason, error.credential if isinstance(error, EndedError) else name
            _abort(context, error)
        except grpc.RpcError:
            raise  # The client has gone.
        except Exception:
            # Left alone, gRPC would send the exception's text to the caller.
            _log.exception("%s failed", method.name)
            outcome = ServiceError.reason
            _abort(context, ServiceError("the service failed; its log says why"))
        finally:
            logs.count(method.name, name, outcome, time.perf_counter() - start)
            refused = outcome in (Reason.NOT_ALLOWED, Reason.UNAUTHENTICATED)
            if name and outcome != Reason.OVERLOADED and (self._rule.audited or refused):
                logs.audit(method.name, name, gateway.name if gateway else None, target, outcome)


def _token(context: grpc.ServicerContext, name: str) -> str:
    authorization = dict(context.invocation_metadata()).get(name, "")
    kind, _, token = str(authorization).partition(" ")
    return token if kind.lower() == "bearer" else ""


def _parse(kind: type[Message], body: bytes) -> Message:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise InvalidInputError(f"the request is not a {kind.DESCRIPTOR.name}") from None


def _abort(context: grpc.ServicerContext, error: VeilmatchError) -> NoReturn:
    code, trailers = ON_THE_WIRE[error.reason][0], []
    status = status_pb2.Status(code=code_pb2.Code.Value(code), message=str(error))
    status.details.add().Pack(error_details_pb2.ErrorInfo(domain="veilmatch", reason=error.reason))
    if isinstance(error, RateLimitedError):
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=timedelta(seconds=error.retry_after)))
        trailers.append(("grpc-retry-pushback-ms", "-1"))  # This stops gRPC's own retries, where a client has them.
    context.set_trailing_metadata((*trailers, ("grpc-status-details-bin", status.SerializeToString())))
    context.abort(grpc.StatusCode[code], str(error))
