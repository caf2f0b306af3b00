"""Sharing the minutes of a run among its networks and their scoring."""

import logging
import math
import time

log = logging.getLogger(__name__)

_MOST_FOR_SCORING = 0.3  # of a network's time
_CLOSING_SECONDS, _CLOSING_SHARE = 3, 0.01  # kept back for the report, saving and exiting


class Clock:
    """With no `minutes`, there is always time."""

    def __init__(self, minutes: float | None, started: float, networks: int) -> None:
        budget_s = 60 * (minutes or math.inf)
        self.most_for_scoring_s = _MOST_FOR_SCORING * budget_s / networks
        self._end = started + budget_s * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        self._networks, self._scoring_s = networks, list[float]()

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def set_back(self, seconds_left: float) -> None:
        """To where an earlier attempt at the run was."""
        self._end = time.monotonic() + seconds_left

    def begin_network(self, scoring_s: float) -> None:
        self._scoring_s.append(scoring_s)

    def seconds_for_fitting(self) -> float:
        """An equal share of the time that is left, less the newest network's scoring."""
        *earlier, own = self._scoring_s
        seconds = (self.seconds_left - sum(earlier)) / (self._networks - len(earlier)) - own
        if seconds < 0:
            log.warning("preparing took all of the time, so the network gets one step: allow more")
        return seconds
