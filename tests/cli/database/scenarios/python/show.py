"""Looks for a folder, and then reads it as if it could not have gone meanwhile."""

import sys

import psycopg

connection = psycopg.connect(autocommit=True)
if not connection.execute("SELECT 1 FROM folder WHERE name = 'a'").fetchone():
    sys.exit("404: no such folder")
print(connection.execute("SELECT parent FROM folder WHERE name = 'a'").fetchone()[0])
