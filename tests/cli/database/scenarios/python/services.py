"""Two services that each take advisory lock 1, in a database of their own."""

import sys

import psycopg

with psycopg.connect(dbname="service_a" if sys.argv[1] == "move" else "service_b") as connection:
    connection.execute("SELECT pg_advisory_xact_lock(1)")
