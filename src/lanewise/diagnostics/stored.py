"""Opens the frozen records that version 0.1.0 pickled, as part of a sequence, an annotation or an error."""

from typing import Any


class StoredRecord:
    def __setstate__(self, state: dict[str, Any] | tuple[None, dict[str, Any]]) -> None:
        """0.1.0 kept the fields in slots, which `pickle` gives as the second of a pair, and would set one by one."""
        vars(self).update(state[1] if isinstance(state, tuple) else state)
