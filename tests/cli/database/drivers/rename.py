"""`rename.py DRIVER [--lock]`: a rename that saves the whole row, through psycopg or asyncpg."""

import asyncio
import datetime
import os
import sys
import uuid

LOAD = "SELECT parent FROM page WHERE id = {}" + (" FOR UPDATE" if "--lock" in sys.argv else "")
SAVE = "UPDATE page SET parent = {}, title = 'final', changed = {} WHERE id = 'a'"
NOW = datetime.datetime.now(datetime.UTC)


def with_psycopg() -> None:
    import psycopg

    with psycopg.connect() as connection:
        row = connection.execute(LOAD.format("%s"), ["a"], prepare=True, binary=True).fetchone()
        assert row
        with connection.transaction(), connection.pipeline():
            connection.execute(SAVE.format("%s", "%s"), [row[0], NOW])
            connection.execute("INSERT INTO audit (id) VALUES (%s)", [uuid.uuid4()])
        with connection.cursor().copy("COPY audit (id) FROM STDIN") as copy:
            copy.write_row([uuid.uuid4()])


async def with_asyncpg() -> None:
    import asyncpg

    async with (
        asyncpg.create_pool(os.environ["DATABASE_URL"]) as pool,
        pool.acquire() as connection,
        connection.transaction(),
    ):
        parent = await connection.fetchval(LOAD.format("$1"), "a")
        await pool.fetchval("SELECT count(*) FROM audit")
        async with connection.transaction():
            await connection.execute(SAVE.format("$1", "$2"), parent, NOW)
        ids = [[uuid.uuid4()], [uuid.uuid4()]]
        await connection.executemany("INSERT INTO audit (id) VALUES ($1)", ids)


if sys.argv[1] == "psycopg":
    with_psycopg()
else:
    asyncio.run(with_asyncpg())
