"""The SQLite store: `file` opens it, `queries` reads and writes it, `merge` keeps each call once."""

from keepwarm.store.file import StoreError
from keepwarm.store.queries import Store

__all__ = ["Store", "StoreError"]
