"""Progress bars on standard error."""

import logging
import sys
from typing import Any

from tqdm.auto import tqdm


def progress_bar(**options: Any) -> Any:
    """A bar that stays away from quick jobs, and redraws rarely when it goes to a log file."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    quiet = logging.getLogger("satseg").level > logging.INFO
    return tqdm(mininterval=0.2 if live else 15, delay=1, disable=quiet, **options)
