"""A lock for each object's writers, kept outside it so that the object can be copied or pickled.

Readers take no lock. A writer builds new state beside the old, and publishes it in one assignment.
"""

import os
from threading import RLock
from weakref import WeakKeyDictionary

_locks: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)  # their holders are not in the child


def write_lock(owner: object) -> RLock:
    return _locks.setdefault(owner, RLock())
