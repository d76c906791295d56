"""Importing a user's network or risk by its path, `package.module:name`.

Only training calls this. Opening a stored run must never run code that the run names.
"""

import os
import pkgutil
import sys
from typing import Any

from keras_pubn.errors import PUbNError

IMPORT_PATH = r"\w+(?:\.\w+)*:\w+(?:\.\w+)*"


def imported(path: str) -> Any:
    """Return the object at `path`. The current folder is searched too, as by `python -m`."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise PUbNError(
            f"{path} cannot be imported ({error}). Check the name, and install the module or run "
            "from its folder."
        ) from error
