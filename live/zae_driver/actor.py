"""A scenario's operations, on zae-limiter."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import boto3
import botocore.config
import botocore.exceptions
import zae_limiter
from channel import Json, ask
from world import world
from zae_limiter import exceptions, schema, version

TABLE = "reparent"
REGION = "us-east-1"
LIMIT = "rpm"
TOKEN = 1000


class Refusal(Exception):
    """An operation's result, when the library has no exception for it."""


class Actor:
    """One process of the application, with a method for each of `OPERATIONS`."""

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
                ExpressionAttributeValues={
                    f":{name}": {"N": str(numbers[name])} for name in numbers
                },
            )
        except client.exceptions.ConditionalCheckFailedException:
            return False
        return True


OPERATIONS = [
    "open",
    "create",
    "delete",
    "move",
    "set-cascade",
    "acquire",
    "slow-acquire",
    "lease",
    "adjust",
    "rollback",
    "exhaust",
    "top-up",
    "split",
    "clone",
]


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
