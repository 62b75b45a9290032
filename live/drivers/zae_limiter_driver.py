"""A driver for `reparent check --client`, on the zae-limiter that this interpreter has.

It changes no line of the library. It replaces the clock and the random numbers of the process,
and says when the library can do nothing without a reply. docs/drivers.md has the protocol.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import logging
import os
import random
import selectors
import sys
import time
import uuid
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

TABLE = "reparent"
REGION = "us-east-1"
LIMIT = "rpm"
TOKEN = 1000

# Whatever the library prints must not be taken for a message.
channel = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def say(**message: object) -> None:
    print(json.dumps(message), file=channel)


def hear() -> Json:
    line = sys.stdin.readline()
    if not line:
        os._exit(0)
    message: Json = json.loads(line)
    return message


def ask(question: str, **fields: object) -> Json:
    say(say=question, **fields)
    return hear()


class World:
    """All that could differ between two runs of one operation."""

    def __init__(self) -> None:
        self.now_ms = 0
        self.dice: random.Random | None = None

    def begin(self, now_ms: int) -> None:
        self.now_ms, self.dice = now_ms, None
        random.seed(0)

    def seconds(self) -> float:
        # The half keeps a conversion back to milliseconds from rounding down.
        return (self.now_ms + 0.5) / 1000

    def entropy(self, size: int) -> bytes:
        self.dice = self.dice or random.Random(ask("seed")["seed"])
        return self.dice.randbytes(size)

    def choice(self, options: Sequence[T]) -> T:
        index: int = ask("pick", among=len(options))["pick"] if len(options) > 1 else 0
        return options[index]

    def install(self) -> None:
        """Must run before the library is imported, which keeps some of these."""
        gmtime, pause, ids = time.gmtime, asyncio.sleep, random.Random()
        replacements: list[tuple[object, str, object]] = [
            (time, "time", self.seconds),
            (time, "monotonic", self.seconds),
            (time, "time_ns", lambda: self.now_ms * 1_000_000),
            (time, "gmtime", lambda at=None: gmtime(self.seconds() if at is None else at)),
            (time, "sleep", lambda _: None),
            (asyncio, "sleep", lambda _, result=None: pause(0, result)),
            (random, "choice", self.choice),
            (random, "randrange", lambda *bounds: self.choice(range(*bounds))),
            (random, "_urandom", self.entropy),
            (os, "urandom", self.entropy),
            # The SDK's request ids and idempotency tokens, which need only differ.
            (uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4)),
        ]
        for module, name, replacement in replacements:
            setattr(module, name, replacement)


class Traffic(selectors.DefaultSelector):
    """Counts the requests in flight, and reports them when the event loop has nothing to run."""

    in_flight = 0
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


class Loop(asyncio.SelectorEventLoop):
    def time(self) -> float:
        """No timeout expires, however long a request is held."""
        return 0.0


import aiobotocore.httpsession  # noqa: E402
import boto3  # noqa: E402
import botocore.config  # noqa: E402
import botocore.exceptions  # noqa: E402
import botocore.httpsession  # noqa: E402
import botocore.session  # noqa: E402
import ulid  # noqa: E402

world, traffic = World(), Traffic()


def watch_sdk() -> None:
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


def hasten_sdk() -> None:
    """Each reset makes a new SDK client. This spares it from reading models and certificates."""
    botocore.session.create_loader = functools.cache(botocore.session.create_loader)
    session = aiobotocore.httpsession.AIOHTTPSession
    create = session.__init__
    session.__init__ = lambda own, **options: create(own, **{**options, "verify": False})


def make_ulid(real: Any = ulid.ULID) -> object:
    """The package's own remembers the last one, which would outlast a reset."""
    return real.from_bytes(world.now_ms.to_bytes(6, "big") + world.entropy(10))


watch_sdk()
hasten_sdk()
world.install()
ulid.ULID = make_ulid

import zae_limiter  # noqa: E402
from zae_limiter import exceptions, schema, version  # noqa: E402


class Refusal(Exception):
    """An operation's result, when the library has no exception for it."""


class Actor:
    """One process of the application. Its public methods are the operations."""

    def __init__(self, endpoint: str, settings: Json) -> None:
        self.endpoint, self.settings = endpoint, settings
        self.repository: Any = None
        self.block: Any = None
        self.held: Any = None

    async def prepare(self) -> None:
        self.repository = zae_limiter.Repository(TABLE, REGION, self.endpoint)
        await self.repository.create_table()
        await self.repository.register_namespace("default")
        await self.repository.set_version_record(
            version.get_schema_version(), lambda_version=zae_limiter.__version__
        )
        await self.open()
        limit = zae_limiter.Limit.custom(
            LIMIT,
            capacity=self.settings["capacity"],
            refill_amount=1,
            refill_period_seconds=self.settings["refill_seconds"],
        )
        await self.repository.set_system_defaults([limit])

    async def close(self) -> None:
        if self.repository:
            await self.repository.close()

    async def open(self) -> None:
        await self.close()
        self.repository = await zae_limiter.Repository.connect(
            "default",
            stack=TABLE,
            region=REGION,
            endpoint_url=self.endpoint,
            rejection_cache_ttl=self.settings["rejection_cache_ms"] / 1000,
        )

    async def create(self, entity: str, parent: str | None = None) -> None:
        await self.repository.create_entity(entity, parent_id=parent, cascade=parent is not None)

    async def delete(self, entity: str) -> None:
        await self.repository.delete_entity(entity)

    async def move(self, entity: str, parent: str | None = None) -> None:
        if not hasattr(self.repository, "set_parent"):
            raise Refusal("unsupported")
        try:
            await self.repository.set_parent(entity, parent)
        except exceptions.ValidationError as error:
            raise Refusal("invalid-parent") from error

    async def set_cascade(
        self, cascade: bool, entity: str | None = None, resource: str | None = None
    ) -> None:
        if entity is None:
            await self.repository.set_resource_cascade(resource, cascade)
        else:
            await self.repository.set_entity_cascade(entity, cascade, resource=resource)

    async def acquire(self, entity: str, resource: str, shard: int | None = None) -> str:
        await self._leave(await self._enter(entity, resource, shard, is_fast=True))
        return "admitted"

    async def slow_acquire(self, entity: str, resource: str, shard: int | None = None) -> str:
        await self._leave(await self._enter(entity, resource, shard, is_fast=False))
        return "admitted"

    async def lease(self, entity: str, resource: str, shard: int | None = None) -> str:
        self.block = None
        self.block, self.held = await self._enter(entity, resource, shard, is_fast=True)
        return "admitted"

    async def adjust(self, tokens: int) -> None:
        """The library writes an adjustment as the lease closes, so this closes and reopens it."""
        if not self.block:
            raise Refusal("no-lease")
        await self.held.adjust(**{LIMIT: tokens})
        try:
            await self.held._commit_adjustments()
        finally:
            self.held._committed = False
            for entry in self.held.entries:
                entry._initial_consumed = entry.consumed

    async def rollback(self) -> None:
        block, self.block = self.block, None
        if not block:
            raise Refusal("no-lease")
        await block.__aexit__(RuntimeError, RuntimeError("the work has failed"), None)

    async def exhaust(self, entity: str, resource: str, shard: int | None = None) -> None:
        empty = {schema.bucket_attr(LIMIT, "tk"): 0, "rf": world.now_ms}
        shards = range(await self._count(entity, resource) or 1) if shard is None else [shard]
        for each in shards:
            if not await self._set(entity, resource, each, empty):
                await self.slow_acquire(entity, resource, each)
                if not await self._set(entity, resource, each, empty):
                    raise Refusal("no-bucket")

    async def top_up(self, entity: str, resource: str, shard: int) -> None:
        await self._set(entity, resource, shard, {schema.bucket_attr(LIMIT, "tk"): TOKEN})

    async def split(self, entity: str, resource: str) -> None:
        count = await self._count(entity, resource)
        if count is None:
            raise Refusal("no-bucket")
        await self.repository.bump_shard_count(entity, resource, count)

    async def clone(self, entity: str, resource: str) -> None:
        from zae_limiter_aggregator import processor

        records = ask("stream", key=self._key(entity, resource, 0))["records"]
        if records is None:
            raise Refusal("unavailable")
        patient = botocore.config.Config(read_timeout=None)
        dynamodb = boto3.resource("dynamodb", REGION, endpoint_url=self.endpoint, config=patient)
        for record in records:
            processor.propagate_shard_count(dynamodb.Table(TABLE), record, world.now_ms)

    async def _enter(
        self, entity: str, resource: str, shard: int | None, is_fast: bool
    ) -> tuple[Any, Any]:
        limiter = zae_limiter.RateLimiter(repository=self.repository, speculative_writes=is_fast)
        block = limiter.acquire(entity, resource, consume={LIMIT: 1})
        with self._drawing(entity, shard):
            return block, await block.__aenter__()

    async def _leave(self, entered: tuple[Any, Any]) -> None:
        await entered[0].__aexit__(None, None, None)

    @contextlib.contextmanager
    def _drawing(self, entity: str, shard: int | None) -> Iterator[None]:
        """Has the library draw `shard`, of as many shards as that takes."""
        select = self.repository.select_shard

        def rigged(owner: str, resource: str, *given: Any, **named: Any) -> Any:
            chosen = given[0] if given else named.get("shard_id")
            if shard is None or owner != entity or chosen is not None:
                return select(owner, resource, *given, **named)
            return shard, max(select(owner, resource, shard)[1], 1 << shard.bit_length())

        self.repository.select_shard = rigged
        try:
            yield
        finally:
            del self.repository.select_shard

    def _key(self, entity: str, resource: str, shard: int) -> Json:
        partition = schema.pk_bucket(self.repository.namespace_id, entity, resource, shard)
        return {"PK": {"S": partition}, "SK": {"S": schema.sk_state()}}

    async def _count(self, entity: str, resource: str) -> int | None:
        client = await self.repository._get_client()
        found = await client.get_item(
            TableName=TABLE,
            Key=self._key(entity, resource, 0),
            ConsistentRead=True,
            ProjectionExpression="shard_count",
        )
        return int(found["Item"]["shard_count"]["N"]) if "Item" in found else None

    async def _set(self, entity: str, resource: str, shard: int, numbers: dict[str, int]) -> bool:
        """Returns whether the bucket exists."""
        client = await self.repository._get_client()
        try:
            await client.update_item(
                TableName=TABLE,
                Key=self._key(entity, resource, shard),
                ConditionExpression="attribute_exists(PK)",
                UpdateExpression="SET " + ", ".join(f"{name} = :{name}" for name in numbers),
                ExpressionAttributeValues={f":{name}": {"N": str(numbers[name])} for name in numbers},
            )
        except client.exceptions.ConditionalCheckFailedException:
            return False
        return True


OPERATIONS = (
    "open create delete move set-cascade acquire slow-acquire lease adjust rollback "
    "exhaust top-up split clone"
).split()


def is_from_dynamodb(error: BaseException | None) -> bool:
    """Tells an outage from a bug, which the library also reports as an outage."""
    cause = error and error.__cause__
    if isinstance(error, exceptions.RateLimiterUnavailable):
        return cause is None or is_from_dynamodb(cause)
    return isinstance(error, botocore.exceptions.ClientError)


async def result_of(operation: Callable[[], Awaitable[str | None]]) -> Json:
    try:
        return {"result": await operation() or "ok"}
    except Refusal as refusal:
        return {"result": str(refusal)}
    except exceptions.RateLimitExceeded as error:
        short = [status.entity_id for status in error.violations]
        return {"result": "rejected", "entity": short[0] if short else None}
    except exceptions.EntityNotFoundError as error:
        return {"result": "entity-not-found", "entity": error.entity_id}
    except exceptions.EntityExistsError:
        return {"result": "entity-exists"}
    except exceptions.FanoutIncomplete:
        return {"result": "fan-out-incomplete"}
    except exceptions.VersionMismatchError:
        return {"result": "client-too-old"}
    except Exception as error:
        if is_from_dynamodb(error):
            return {"result": "unavailable"}
        raise


async def serve() -> None:
    say(
        protocol=1,
        client="zae-limiter",
        version=zae_limiter.__version__,
        operations=OPERATIONS,
        concurrent=True,
    )
    actor = Actor("", {})
    while True:
        order = hear()
        world.begin(order.pop("now"))
        verb = order.pop("do")
        if verb == "run":
            name = order.pop("operation").replace("-", "_")
            say(say="result", **await result_of(functools.partial(getattr(actor, name), **order)))
        else:
            await actor.close()
            actor = Actor(order["endpoint"], order["settings"])
            await (actor.prepare() if verb == "prepare" else actor.open())
            say(say="result", result="ok")


def main() -> None:
    warnings.simplefilter("ignore", DeprecationWarning)
    logging.disable(logging.WARNING)
    Loop(traffic).run_until_complete(serve())


if __name__ == "__main__":
    main()
