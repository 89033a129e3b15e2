"""A kernel's IR at each stage, for these arguments or else for small, dense arrays."""

from lanewise.definitions.sources import compilation_for
from lanewise.devices.registry import TARGETS
from lanewise.runtime.targets import chosen


def _compilation(kernel, args, target=None):
    return compilation_for(kernel, chosen().warp_size, args, {}, target)


def typed_ir(kernel, *args):
    """As the frontend gives it."""
    return _compilation(kernel, args)[0].kernel


def checked_ir(kernel, *args):
    return _compilation(kernel, args)[0].checked()


def lowered_ir(kernel, target, *args):
    compilation, layout = _compilation(kernel, args, TARGETS[target])
    return compilation.lowered(TARGETS[target], layout)
