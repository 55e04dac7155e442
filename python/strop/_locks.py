"""Locks that a forked child finds free. It has none of the threads that held them."""

import os
import threading
import time
import weakref

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()
_rooms: "weakref.WeakSet[Room]" = weakref.WeakSet()


def new_lock() -> threading.Lock:
    lock = threading.Lock()
    _locks.add(lock)
    return lock


class Room:
    """Threads use something side by side. They enter by the `door`, and whoever holds that may change it."""

    def __init__(self) -> None:
        self.door = new_lock()
        self.inside: set[int] = set()
        _rooms.add(self)

    def wait_until_alone(self) -> None:
        while self.inside - {threading.get_ident()}:
            time.sleep(1e-4)


def _forget_threads() -> None:
    for lock in _locks:
        # As `logging` does. A lock may be taken and not yet `locked()`, while its thread waits for the GIL.
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    for room in _rooms:
        room.inside.clear()


os.register_at_fork(after_in_child=_forget_threads)
