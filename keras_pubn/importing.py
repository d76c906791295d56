"""A user's code by its import path. Only training calls this, and never the opening of a run."""

import os
import pkgutil
import sys
from typing import Any

from keras_pubn.errors import PUbNError

IMPORT_PATH = r"\w+(?:\.\w+)*:\w+(?:\.\w+)*"


def imported(path: str) -> Any:
    """What `package.module:name` names. The current folder is searched too, as by `python -m`."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise PUbNError(
            f"{path} cannot be imported ({error}). Check the name, and install the module or run "
            "from its folder."
        ) from error
