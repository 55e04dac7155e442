"""Locks that a forked child finds free. It has none of the threads that held them."""

import os
import threading
import time
import weakref

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()
_read_write_locks: "weakref.WeakSet[ReadWriteLock]" = weakref.WeakSet()


def new_lock() -> threading.Lock:
    lock = threading.Lock()
    _locks.add(lock)
    return lock


class ReadWriteLock:
    """A reader joins `readers` while it holds `mutex`. A writer holds that, and waits for the others."""

    def __init__(self) -> None:
        self.mutex = new_lock()
        self.readers: set[int] = set()
        _read_write_locks.add(self)

    def wait_for_other_readers(self) -> None:
        while self.readers - {threading.get_ident()}:
            time.sleep(1e-4)


def _forget_threads() -> None:
    for lock in _locks:
        # As `logging` does. A lock may be taken and not yet `locked()`, while its thread waits for the GIL.
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    for shared in _read_write_locks:
        shared.readers.clear()


os.register_at_fork(after_in_child=_forget_threads)
