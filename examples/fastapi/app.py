"""Folders that can be moved over HTTP. `python app.py` creates their table."""

import os
from collections.abc import Iterator
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from sqlalchemy import ForeignKey, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

TREE_LOCK = 7350

app = FastAPI()
engine = create_engine(os.environ["DATABASE_URL"].replace("://", "+psycopg://", 1))


class Base(DeclarativeBase):
    pass


class Folder(Base):
    __tablename__ = "folder"
    name: Mapped[str] = mapped_column(primary_key=True)
    parent: Mapped[str | None] = mapped_column(ForeignKey("folder.name"))


def transaction() -> Iterator[Session]:
    with Session(engine) as session, session.begin():
        yield session


Transaction = Annotated[Session, Depends(transaction, scope="function")]


@app.put("/folders/{name}")
def add(name: str, session: Transaction) -> None:
    session.add(Folder(name=name))


@app.post("/folders/{name}/move")
def move(
    name: str, parent: Annotated[str, Body(embed=True)], session: Transaction, lock: bool = False
) -> None:
    if lock:
        session.execute(select(func.pg_advisory_xact_lock(TREE_LOCK)))
    above: str | None = parent
    while above is not None:
        if above == name:
            raise HTTPException(409, "a folder cannot move below itself")
        above = session.get_one(Folder, above).parent
    session.get_one(Folder, name).parent = parent


if __name__ == "__main__":
    Base.metadata.create_all(engine)
