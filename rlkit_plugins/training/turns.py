"""Runs in several threads of one process take turns.

They would otherwise share the global random generators, TorchRL's exploration mode and torch's
recorder. Python's lock would keep them from running side by side in any case.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torchrl.checkpoint import GlobalRNGState

_lock = threading.RLock()
_latest: list[threading.Thread] = []
_generators: weakref.WeakKeyDictionary[threading.Thread, Any] = weakref.WeakKeyDictionary()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Wait for other threads' blocks, and find the generators as this thread left them."""
    with _lock:
        own = threading.current_thread()
        if _latest and _latest[0] is not own:
            _generators[_latest[0]] = GlobalRNGState().state_dict()
            if own in _generators:
                GlobalRNGState().load_state_dict(_generators.pop(own))
        _latest[:] = [own]
        yield
