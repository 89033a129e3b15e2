"""The targets."""

from typing import TypeAlias

DeviceId: TypeAlias = int
"""Names one GPU."""
