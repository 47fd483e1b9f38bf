"""The only module that knows the two drivers apart. The others use what they have in common.

A user may bring a client of either. Our own is PyMongo's, since Motor's threads take the interpreter from turns.
"""

import asyncio
from typing import Any

import pymongo
from motor.motor_asyncio import AsyncIOMotorClient, AsyncIOMotorDatabase
from pymongo.asynchronous.database import AsyncDatabase

CLIENTS = (AsyncIOMotorClient, pymongo.AsyncMongoClient)
DATABASES = (AsyncIOMotorDatabase, AsyncDatabase)


async def connect(uri: str) -> Any:
    """Return a client that connects on first use. Making one reads certificates, so a thread does it."""
    return await asyncio.to_thread(pymongo.AsyncMongoClient, uri)


async def disconnect(client: Any) -> None:
    """Close a client from `connect`. It says goodbye to the server, which need not be there."""
    with pymongo.timeout(1):
        try:
            await client.close()
        except RuntimeError as error:
            if not is_shut_down(error):
                raise


def is_shut_down(error: RuntimeError) -> bool:
    """Both drivers look hosts up in a thread pool, which takes no more work once the main thread has ended."""
    return "cannot schedule new futures" in str(error)
