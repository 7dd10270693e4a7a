"""The daemon's import child, which keeps a large import out of the daemon's memory. It uses one core."""

import sys

from keepwarm.cli.importing import import_new
from keepwarm.errors import KeepwarmError
from keepwarm.store import Store

try:
    with Store.open() as store:
        calls = import_new(store, parallel=False).calls
except KeepwarmError as error:
    sys.exit(f"keepwarm: {error}")
if calls:
    print(f"keepwarm: imported {calls:,} call{'s' * (calls != 1)} from clients' logs", file=sys.stderr)
