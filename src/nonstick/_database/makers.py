"""Checks what an author gave as `transaction=`."""

from typing import Any

from sqlalchemy import Engine, SingletonThreadPool, StaticPool
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_sessionmaker
from sqlalchemy.orm import sessionmaker

from .receipts import NOW

Maker = sessionmaker[Any] | async_sessionmaker[Any]


def check_maker(sessions: object, *, is_async: bool) -> Maker:
    if not isinstance(sessions, sessionmaker | async_sessionmaker):
        raise TypeError(
            "transaction= takes a SQLAlchemy sessionmaker(engine) for a plain `def`, or an async_sessionmaker(engine) "
            f"for an `async def`. It was given a value of type {type(sessions).__name__}."
        )
    if is_async and not _is_async(sessions):
        raise TypeError(
            "This step is an `async def`, and a sync session would block the event loop. "
            "Give transaction= an async_sessionmaker, or make the step a plain `def`."
        )
    if _is_async(sessions) and not is_async:
        raise TypeError(
            "This step is a plain `def`, which cannot await an async session. "
            "Give transaction= a sync sessionmaker, or make the step an `async def`."
        )
    _refuse_binds(sessions)
    return sessions


def engine_of(sessions: Maker) -> Engine | AsyncEngine:
    """Asked at each use, since `configure()` may give a maker its engine late, or another one."""
    _refuse_binds(sessions)
    engine = sessions.kw.get("bind")
    if not isinstance(engine, Engine | AsyncEngine):
        raise TypeError(
            "The sessionmaker of transaction= is not bound to an engine. "
            "Pass it one, or call its configure(bind=engine) before the step runs."
        )
    if isinstance(engine, AsyncEngine) != _is_async(sessions):
        raise TypeError(
            "The sessionmaker of transaction= has the wrong kind of engine. "
            "Use create_engine with sessionmaker, and create_async_engine with async_sessionmaker."
        )
    if engine.dialect.name not in NOW:
        raise TypeError(
            f"transaction= works on PostgreSQL and SQLite, not on {engine.dialect.name}. "
            "Use a plain step that commits by itself, with check=."
        )
    if isinstance(engine.pool, StaticPool | SingletonThreadPool):
        raise TypeError(
            f"The engine of transaction= has a {type(engine.pool).__name__}, as in-memory SQLite does, so a step "
            "cannot have a connection to itself. Use a database file with the default pool; in a test, a temporary one."
        )
    return engine


def _is_async(sessions: Maker) -> bool:
    return issubclass(sessions.class_, AsyncSession)


def _refuse_binds(sessions: Maker) -> None:
    if sessions.kw.get("binds"):
        raise TypeError(
            "The sessionmaker of transaction= has binds=, but a step and its receipt commit in one database. "
            "Give it a sessionmaker with one engine, and write to each database in a step of its own."
        )
