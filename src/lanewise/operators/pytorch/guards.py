"""Ties the graph that Dynamo is tracing to the values that a call captures, which Dynamo itself never reads."""

from __future__ import annotations

from itertools import count
from types import ModuleType

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator

from lanewise.frontend.python.core.captures import Captures
from lanewise.language.functions import is_property
from lanewise.operators.snapshots import Snapshot

_captured = ModuleType("captured")
"""A guard reaches its snapshot by name. Graphs refer to them, so they are kept for good."""
_numbers = count()


def require_current(snapshot: Snapshot) -> None:
    """The graph then serves only the calls that find these values, and any other call is traced anew."""
    setattr(_captured, name := f"names_{next(_numbers)}", snapshot)
    source = InstructionTranslator.current_tx().import_source(__name__)
    for attribute in ("_captured", name, "is_current"):
        source = AttrSource(source, attribute)
    install_guard(source.make_guard(GuardBuilder.CONSTANT_MATCH))


def has_pending_write(captures: Captures) -> bool:
    """Whether the traced code has rebound one of these names. Dynamo makes such writes only after its graph has run."""
    output = InstructionTranslator.current_tx().output
    effects = output.side_effects
    for owner in effects.keepalive:
        variable = effects.id_to_variable.get(id(owner))
        if not (written := effects.store_attr_mutations.get(variable)):
            continue
        # A global of the compiled function's own module has a stand-in for its owner.
        is_global = type(owner) is object and isinstance(variable.source, GlobalSource)
        namespace = output.global_scope if is_global else getattr(owner, "__dict__", None)
        if any((id(namespace), name) in captures.globals for name in written):
            return True
        for reader, name, _ in captures.attributes.values():
            holders = reader, getattr(reader, "__dict__", reader), *type(reader).__mro__
            is_owner = any(each is owner or each is namespace for each in holders)
            # A property may read any attribute.
            if is_owner and (name in written or is_property(getattr(type(reader), name, None))):
                return True
    return False
