"""The daemon's import child, which keeps a large import out of its memory. Prints the result as JSON."""

import os
import sys

import msgspec

from keepwarm.errors import KeepwarmError
from keepwarm.history.importer import import_logs
from keepwarm.store import Store

os.nice(10)
try:
    with Store.open() as store:
        result = import_logs(store)
except KeepwarmError as error:
    sys.exit(f"keepwarm: {error}")
result.unreadable = [each.encode(errors="replace").decode() for each in result.unreadable]
print(msgspec.json.encode(result).decode())
