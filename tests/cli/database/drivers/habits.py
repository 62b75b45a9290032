"""`habits.py HABIT [ARGUMENT...]`: what applications do that a proxy could get wrong."""

import asyncio
import contextlib
import datetime
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
from psycopg.rows import TupleRow

Connection = psycopg.Connection[TupleRow]


def first(connection: Connection, query: str, *values: object) -> object:
    row = connection.execute(query.encode(), values).fetchone()
    assert row
    return row[0]


def move(connection: Connection, node: str, parent: str) -> None:
    if first(connection, "SELECT parent FROM page WHERE id = %s", parent) != node:
        connection.execute("UPDATE page SET parent = %s WHERE id = %s", [parent, node])


def choose_constant() -> None:
    with psycopg.connect() as connection:
        digit = "2" if first(connection, "SELECT is_marked FROM mark") else "1"
        constant = uuid.UUID(digit * 32, version=4)
        connection.execute("UPDATE mark SET label = %s", [constant])


def choose_delay() -> None:
    with psycopg.connect() as connection:
        days = 60 if first(connection, "SELECT is_marked FROM mark") else 30
        due = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days)
        connection.execute("UPDATE mark SET due = %s", [due])


def extend() -> None:
    with psycopg.connect() as connection:
        due = first(connection, "SELECT due FROM mark FOR UPDATE")
        assert isinstance(due, datetime.datetime)
        later = due + datetime.timedelta(milliseconds=1)
        connection.execute("UPDATE mark SET due = %s", [later])


def reset(statement: str, level: str, node: str, parent: str) -> None:
    options = f"-c default_transaction_isolation={level}" if level else ""
    with psycopg.connect(options=options, autocommit=True) as connection:
        connection.execute(statement.encode())
        with connection.transaction():
            move(connection, node, parent)


def audit_apart(node: str, parent: str) -> None:
    with psycopg.connect(autocommit=True) as one, psycopg.connect(autocommit=True) as other:
        move(one, node, parent)
        other.execute("UPDATE page SET title = 'moved' WHERE id = 'r'")


def ignore_error(node: str, parent: str) -> None:
    with psycopg.connect(autocommit=True) as connection:
        move(connection, node, parent)
        with contextlib.suppress(psycopg.errors.UniqueViolation):
            connection.execute("INSERT INTO page (id) VALUES ('r')")


def lock_and_leave(node: str, parent: str) -> None:
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("SELECT lock_pages()")
    with psycopg.connect() as connection:
        move(connection, node, parent)


def look_first(table: str, node: str, parent: str) -> None:
    with psycopg.connect() as connection:
        connection.execute(f"SAVEPOINT look; SELECT FROM {table} LIMIT 0".encode())
        connection.rollback()
        if table == "pg_type":
            return move(connection, node, parent)
    with psycopg.connect() as connection:
        move(connection, node, parent)


def retry_conflict(node: str, parent: str) -> None:
    while True:
        with contextlib.suppress(psycopg.errors.SerializationFailure), psycopg.connect() as db:
            move(db, node, parent)
            has_moved = first(db, "SELECT parent FROM page WHERE id = %s", node) == parent
            db.commit()
            sys.exit(0 if has_moved else "that would be a cycle")


def retry_break(node: str, _: str) -> None:
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(autocommit=True) as db:
        db.execute("UPDATE page SET title = title || '+' WHERE id = %s", [node])
        return
    retry_break(node, _)


def copy(node: str, parent: str) -> None:
    with psycopg.connect() as connection, connection.cursor().copy("COPY page FROM STDIN") as rows:
        rows.write_row([node + "1", parent, ""])


def read_twice() -> None:
    """Labels the row if a cursor, which has its snapshot from its Bind, disagrees with a query."""

    async def work() -> None:
        db = await asyncpg.connect()
        async with db.transaction():
            cursor = await db.cursor("SELECT is_marked FROM mark")
            later = await db.fetchval("SELECT is_marked FROM mark")
            if [row[0] for row in await cursor.fetch(2)] != [later]:
                await db.execute("UPDATE mark SET label = $1", uuid.UUID(int=1))

    asyncio.run(work())


def mark_on_threads() -> None:
    """The second thread connects only once the first has sent its statement."""

    def mark(is_marked: bool) -> None:
        sum(range(3_000_000 * is_marked))
        with psycopg.connect(autocommit=True) as connection:
            connection.execute("UPDATE mark SET is_marked = %s", [is_marked])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(mark, [False, True]))


globals()[sys.argv[1]](*sys.argv[2:])
