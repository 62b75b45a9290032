"""A resident rename whose one engine reads the catalog in its first operation only."""

import json
import os
import sys

from sqlalchemy import NullPool, create_engine, text

url = os.environ["DATABASE_URL"].replace("://", "+psycopg://", 1)
engine = create_engine(url, poolclass=NullPool)
lock = " FOR UPDATE" if "--lock" in sys.argv else ""

print(json.dumps({"protocol": 1}), flush=True)
for _ in sys.stdin:
    with engine.begin() as db:
        parent = db.scalar(text("SELECT parent FROM page WHERE id = 'a'" + lock))
        save = text("UPDATE page SET parent = :parent, title = 'final' WHERE id = 'a'")
        db.execute(save, {"parent": parent})
    print(json.dumps({"result": "ok"}), flush=True)
