"""`timers.py HABIT SQL`: what applications do with timers while a query is under way."""

import asyncio
import sys
import time

import asyncpg

# Longer than a stall, in which the drivers would otherwise give up on the login.
LOGIN_TIMEOUT = 86400


async def asyncpg_timeout(sql: str) -> None:
    """The driver cancels the statement, which may have committed by then."""
    db = await asyncpg.connect(timeout=LOGIN_TIMEOUT)
    try:
        await db.execute(sql, timeout=2)
    except TimeoutError:
        await db.execute(sql)


async def psycopg_timeout(sql: str) -> None:
    import psycopg  # It would double the time that each of the other habits takes to start.

    db = await psycopg.AsyncConnection.connect(autocommit=True, connect_timeout=LOGIN_TIMEOUT)
    try:
        await asyncio.wait_for(db.execute(sql.encode()), 2)
    except TimeoutError:
        await db.execute(sql.encode())


async def in_transaction(sql: str) -> None:
    """Only the statement has a timeout, so one that is given up is never committed."""
    db = await asyncpg.connect(timeout=LOGIN_TIMEOUT)
    try:
        async with db.transaction():
            await db.execute(sql, timeout=2)
    except TimeoutError:
        await db.execute(sql)


async def deadline(sql: str) -> None:
    """Has no timer, but takes a slow statement for a failed one."""
    db, began = await asyncpg.connect(timeout=LOGIN_TIMEOUT), time.monotonic()
    await db.execute(sql)
    if time.monotonic() > began + 2:
        await db.execute(sql)


asyncio.run(globals()[sys.argv[1]](sys.argv[2]))
