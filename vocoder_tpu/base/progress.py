"""What a job is doing, and a count that rises while it gets somewhere. A watchdog reads both."""

from collections.abc import Callable


class Progress:
    def __init__(self) -> None:
        self.count = 0
        self.begin("starting")

    def begin(self, activity: str, moved_within: Callable[[float], bool] = lambda _: False) -> None:
        """For work that cannot call `advance`, `moved_within(seconds)` says if it is going on."""
        self.activity, self.moved_within = activity, moved_within
        self.advance()

    def advance(self) -> None:
        self.count += 1


PROGRESS = Progress()
