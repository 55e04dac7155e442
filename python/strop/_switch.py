"""Whether `strop.enable()` is in force, and with what settings."""

import dataclasses
from typing import ClassVar

from strop._options import Options


@dataclasses.dataclass(frozen=True)
class Settings:
    options: Options
    debug: bool
    debug_runtime: bool
    is_training: bool


class Switch:
    """Has acted when it is made. As a context manager, it puts the earlier state back at the end."""

    settings: ClassVar[Settings | None] = None
    """None while strop is disabled."""

    def __init__(self, settings: Settings | None) -> None:
        self._earlier = Switch.settings
        Switch.settings = settings

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        Switch.settings = self._earlier
