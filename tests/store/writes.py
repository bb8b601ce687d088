"""Short ways to fill a store."""

import random

import pytest
from msgspec.structs import replace

from nonstick._store.rows import ABSENT, NewEntry, OperationWrite, Write, new_version
from tests.harness.processes import eventually
from tests.harness.stores import KINDS

MOMENT = 0.001


@pytest.fixture(params=["memory", *KINDS], scope="module")
def every_store(request):
    """A module that gives this the name `module_store_url` runs in memory too."""
    if request.param == "memory":
        return None
    if request.param == "sqlite":
        return "sqlite:///store.db"  # `store_url` gives each test a file of its own
    return request.getfixturevalue("postgres").database()


def about(seconds):
    return pytest.approx(seconds, abs=100)


def text(size):
    """A JSON string of exactly this many bytes, which does not compress well."""
    return b'"%s"' % random.Random(size).randbytes(size // 2).hex().encode()[: size - 2]


async def put(store, key, value=b"1", **options):
    write = Write(key, ABSENT, value, **options)
    assert await store.write(write)
    return write.version


async def put_expired(store, key, **options):
    async def absent():
        return await store.get(key) is None

    version = await put(store, key, ttl=MOMENT, **options)
    await eventually(absent)
    return version


def entry(value=None, **options):
    return NewEntry("step", b"{}", value, **options)


def new(id, *entries, **fields):
    """The write that inserts an operation."""
    names = {"kind": "call", "server": "shop", "tool": "pay", "owner": "owner", "caller": "alice"}
    usual = {"status": "running", "lapsed_status": "in_doubt", "start": 0, "length": len(entries)}
    return OperationWrite(id=id, expect=ABSENT, entries=entries, **names | usual | fields)


def after(write, *entries, **fields):
    """The write that follows another."""
    usual = {"length": write.length + len(entries), "erase": (), "trim": None, "limit": None}
    return replace(write, expect=write.version, version=new_version(), entries=entries, **usual | fields)


async def made(store, write):
    assert await store.write(write)
    return write
