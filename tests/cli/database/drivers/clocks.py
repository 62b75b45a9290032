"""`clocks.py HABIT [ARGUMENT...]`: what applications do with time and randomness."""

import asyncio
import datetime
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable

import asyncpg
import psycopg

VALUES: dict[str, Callable[[], object]] = {
    "nanoid": lambda: secrets.token_urlsafe(16),
    "uuid": uuid.uuid4,
    "random": lambda: f"slug-{random.getrandbits(64):x}",
    "shard": lambda: random.randrange(4),
    "code": lambda: random.randrange(10_000),
    "ulid": lambda: f"{time.time_ns() // 10**6:x}{secrets.token_hex(10)}",
    "pid": lambda: f"worker{os.getpid():07}",
    "now": lambda: datetime.datetime.now(datetime.UTC).isoformat(),
}


def connect() -> psycopg.Connection:
    return psycopg.connect(autocommit=True)


def tag(kind: str, name: str) -> None:
    """Stores a new value, and fails unless it reads the same back."""
    value = str(VALUES[kind]())
    with connect() as db:
        db.execute("INSERT INTO note VALUES (%s, %s)", [name, value])
        found = dict(db.execute("SELECT name, value FROM note").fetchall())
        assert found[name] == value
        assert db.execute("UPDATE note SET name = name WHERE value = %s", [value]).rowcount


def serve() -> None:
    print(json.dumps({"protocol": 1}), flush=True)
    for line in sys.stdin:
        try:
            tag("random", *json.loads(line)["arguments"])
            print(json.dumps({"result": "ok"}), flush=True)
        except (psycopg.Error, AssertionError):
            print(json.dumps({"result": "failed"}), flush=True)


def tag_if_other_has(name: str) -> None:
    """Only some replies lead it to a random value."""
    with connect() as db:
        is_second = db.execute("SELECT FROM note").rowcount
        db.execute("INSERT INTO note VALUES (%s, %s)", [name, uuid.uuid4() if is_second else name])


def shard_if_crowded(name: str) -> None:
    """Chooses only on a short path, beside many longer ones that do not."""
    with connect() as db:
        counts = [db.execute("SELECT FROM note").rowcount for _ in range(4)]
        if counts == [0, 1, 2, 2]:
            db.execute("INSERT INTO note VALUES (%s, %s)", [name, random.randrange(4)])
        else:
            db.execute("SELECT 1")
            db.execute("SELECT 2")


def count_starts(leftover: str, name: str) -> None:
    """Notes its start, and counts the notes twice. It may need what a forked copy would share."""
    with open("starts", "a") as starts:
        starts.write(".")
    folder = tempfile.TemporaryDirectory(dir=".") if leftover == "folder" else None
    source = os.open(__file__, os.O_RDONLY) if leftover == "file" else None
    with connect() as db:
        counts = [db.execute("SELECT FROM note").rowcount for _ in range(3)]
        assert not folder or os.path.isdir(folder.name)
        assert not source or os.read(source, 3) == b'"""'
        if leftover.endswith("psql") and counts[0] != counts[1]:
            subprocess.run([*leftover.split(), "-Xc", "SELECT FROM note"], check=True)
        db.execute("INSERT INTO note VALUES (%s, %s)", [name, name])


def take_lease(name: str) -> None:
    """Adds a note unless there is a recent one. The clock matters only if there is one at all."""
    with psycopg.connect() as db:
        db.execute("LOCK note")
        row = db.execute("SELECT value::float8 FROM note").fetchone()
        if not row or time.time() - row[0] > 60:
            db.execute("INSERT INTO note VALUES (%s, extract(epoch FROM now()))", [name])


def wait(name: str) -> None:
    """Waits in three ways, and stores how long that has taken by each clock."""
    with connect() as db:
        db.execute("SELECT 1")
        wall, monotonic = time.time(), time.monotonic()
        time.sleep(0.05)
        threading.Event().wait(0.02)
        asyncio.run(asyncio.sleep(0.03))
        waits = f"{time.time() - wall:.2f} {time.monotonic() - monotonic:.2f}"
        while time.monotonic() < monotonic + 0.2:
            pass
        db.execute("INSERT INTO note VALUES (%s, %s)", [name, f"{name} {waits}"])


def hurry(name: str) -> None:
    """Gives each statement a second."""

    async def work() -> None:
        db = await asyncpg.connect(command_timeout=1)
        await db.execute("SELECT FROM note")
        await db.execute("INSERT INTO note VALUES ($1, $1)", name)

    asyncio.run(work())


def dawdle(name: str) -> None:
    time.sleep(1.2)
    connect().execute("INSERT INTO note VALUES (%s, %s)", [name, name])


def choose_table(_: str) -> None:
    """Goes through the tables in turn from run to run, which no reply explains."""
    db = connect()  # A process that is started ahead waits here, so the runs take turns in order.
    with open("runs", "a") as runs:
        table = ["note", "pg_class", "pg_type", "pg_proc", "pg_am"][runs.tell() % 5]
        runs.write(".")
    db.execute(f"SELECT FROM {table} LIMIT 0".encode())


def try_lock(tries: str, name: str) -> None:
    """Takes a lock as with_advisory_lock does, under a random alias, in so many tries."""
    with connect() as db:
        for _ in range(int(tries)):
            alias = f"t{secrets.token_hex(16)}"
            cursor = db.execute(f"SELECT pg_try_advisory_lock(1) AS {alias}".encode())
            assert cursor.description and cursor.description[0].name == alias
            if cursor.fetchone() == (True,):
                count = db.execute("SELECT FROM note").rowcount
                db.execute("INSERT INTO note VALUES (%s, %s)", [name, count])
                return
            time.sleep(random.uniform(0.01, 0.02))


def go_on_unlocked(tries: str, name: str) -> None:
    """Counts the notes under a lock, or without it after so many tries."""
    with connect() as db:
        for _ in range(int(tries)):
            if db.execute("SELECT pg_try_advisory_lock(1)").fetchone() == (True,):
                break
            time.sleep(0.5)
        count = db.execute("SELECT FROM note").rowcount
        db.execute("INSERT INTO note VALUES (%s, %s)", [name, count])


def throttle(name: str) -> None:
    """Sends the same statement and gets the same reply in each round, and yet writes."""
    with connect() as db:
        for _ in range(6):
            db.execute("INSERT INTO note SELECT %s, count(*) FROM note WHERE name = 'a'", [name])
            time.sleep(0.01)


globals()[sys.argv[1]](*sys.argv[2:])
