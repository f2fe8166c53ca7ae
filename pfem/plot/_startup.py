"""Loads matplotlib without its warnings about a read-only home, for which it makes a temporary cache by itself."""

import logging
from importlib import import_module

from pfem.base.temporary import using_temporary_files

_log = logging.getLogger("matplotlib")
_level = _log.level
_log.setLevel(logging.ERROR)
try:
    with using_temporary_files():
        import_module("matplotlib.font_manager")
        import_module("matplotlib.style")
finally:
    _log.setLevel(_level)
