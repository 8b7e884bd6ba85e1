"""What the C core cannot know: where this Python environment and the user's files are, and when it ends."""

import atexit
import os
import site
import sys

from clgemm import _core, _tuning_file

# From pip's intel-opencl-rt and conda-forge's pocl, neither of which the system's loader knows about.
_CPU_RUNTIMES = ("libintelocl.so", "libpocl.so.2")


def register() -> None:
    """Name the environment's CPU runtimes to the core, which loads none before its first use."""
    prefixes = [sys.prefix, site.getuserbase()] if site.ENABLE_USER_SITE else [sys.prefix]
    for prefix in prefixes:
        for library in _CPU_RUNTIMES:
            _core.add_driver(os.path.join(prefix, "lib", library))
    _core.set_tuning_loader(_tuning_file.load)
    atexit.register(_core.drain_queues)
