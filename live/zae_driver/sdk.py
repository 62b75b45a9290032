"""Telling reparent when the AWS SDK can do nothing without a reply."""

import asyncio
import contextlib
import functools
import selectors
from collections.abc import Iterator

import aiobotocore.httpsession
import aiobotocore.session
import botocore.httpsession
from channel import say


class Traffic(selectors.DefaultSelector):
    """Counts the requests in flight, and reports them when the event loop has nothing to run."""

    in_flight = 0
    ended = 0
    has_changed = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            self.report()
        return super().select(timeout)

    def report(self) -> None:
        if self.has_changed and self.in_flight:
            say(say="waiting", requests=self.in_flight)
        self.has_changed = False

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        self.in_flight, self.has_changed = self.in_flight + 1, True
        try:
            yield
        finally:
            self.in_flight, self.has_changed = self.in_flight - 1, True
            self.ended += 1


class Loop(asyncio.SelectorEventLoop):
    def time(self) -> float:
        """No timeout expires, however long a request is held."""
        return 0.0


def watch(traffic: Traffic) -> None:
    send_async = aiobotocore.httpsession.AIOHTTPSession.send
    send_blocking = botocore.httpsession.URLLib3Session.send

    async def counted_async(session: object, request: object) -> object:
        with traffic.request():
            return await send_async(session, request)

    def counted_blocking(session: object, request: object) -> object:
        with traffic.request():
            traffic.report()
            return send_blocking(session, request)

    aiobotocore.httpsession.AIOHTTPSession.send = counted_async
    botocore.httpsession.URLLib3Session.send = counted_blocking


def hasten() -> None:
    """Each reset makes a new SDK client. This spares it from reading models and certificates."""
    aiobotocore.session.get_session = functools.cache(aiobotocore.session.get_session)
    session = aiobotocore.httpsession.AIOHTTPSession
    create = session.__init__
    session.__init__ = lambda own, **options: create(own, **{**options, "verify": False})
