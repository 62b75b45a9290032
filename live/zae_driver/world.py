"""The clock and the random numbers of this process."""

import asyncio
import math
import os
import random
import time
import uuid
from collections.abc import Sequence
from typing import TypeVar

import ulid
from channel import ask

T = TypeVar("T")


class World:
    """All that could differ between two runs of one operation."""

    def __init__(self) -> None:
        self.now_ms = self.monotonic_ms = 0
        self.dice: random.Random | None = random.Random(0)

    def begin(self, now_ms: int, monotonic_ms: int) -> None:
        self.now_ms, self.monotonic_ms, self.dice = now_ms, monotonic_ms, None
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
        as_ulid = ulid.ULID.from_bytes
        replacements: list[tuple[object, str, object]] = [
            (time, "time", self.seconds),
            (time, "monotonic", lambda: self.monotonic_ms / 1000),
            (time, "time_ns", lambda: self.now_ms * 1_000_000),
            (time, "gmtime", lambda at=None: gmtime(self.seconds() if at is None else at)),
            (time, "sleep", lambda _: None),
            (asyncio, "sleep", lambda _, result=None: pause(0, result)),
            (random, "choice", self.choice),
            (random, "randrange", lambda *bounds: self.choice(range(*bounds))),
            (random, "randint", lambda low, high: self.choice(range(low, high + 1))),
            # Both sides of any threshold. `uniform`, which only spreads out pauses, is seeded.
            (random, "random", lambda: self.choice([0.0, math.nextafter(1, 0)])),
            (random, "_urandom", self.entropy),
            (os, "urandom", self.entropy),
            # The package's own remembers the last one, which would outlast a reset.
            (ulid, "ULID", lambda: as_ulid(self.now_ms.to_bytes(6, "big") + self.entropy(10))),
            # The SDK's request ids and idempotency tokens, which need only differ.
            (uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4)),
        ]
        for module, name, replacement in replacements:
            setattr(module, name, replacement)


world = World()
