"""Fills in the hooks of `TypingContext` with what only an array function may write, and lists the combinators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.arrays import conformance, derivatives, records
from lanewise.frontend.python.arrays.combinators import data_dependent, filters, folds, maps, methods, shapes, views
from lanewise.frontend.python.arrays.combinators.indexing import name_of, subscript, view_of
from lanewise.frontend.python.arrays.combinators.linear_algebra import LINEAR_COMBINATORS, product
from lanewise.frontend.python.arrays.combinators.primitives import PRIMITIVES
from lanewise.frontend.python.arrays.combinators.updates import At, with_item
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.joins import join_type_of_arrays
from lanewise.frontend.python.arrays.core.tabulate import is_function, tabulate
from lanewise.frontend.python.arrays.core.values import ArrayValue, equivalent_help
from lanewise.frontend.python.arrays.launches import ShapedKernel, launch
from lanewise.frontend.python.arrays.sharing import demand_changeable, demand_unshared
from lanewise.frontend.python.builtins.table import as_pythons_own, builtin_for
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.errors import PathConflict
from lanewise.frontend.python.core.methods import has_property
from lanewise.frontend.python.core.sizes import visible_sizes
from lanewise.frontend.python.core.values import ComplexValue, FrontValue, Literal, Numeric, RecordValue, Static
from lanewise.frontend.python.numbers.complex_numbers import call_complex
from lanewise.frontend.python.numbers.conversions import natural
from lanewise.frontend.python.syntax import calls
from lanewise.frontend.python.types.annotations import conform
from lanewise.frontend.python.types.members import member
from lanewise.ir.types import Complex, Scalar
from lanewise.language.definition import ArrayDefinition, Definition, Launchable
from lanewise.language.derivatives import DERIVATIVES
from lanewise.language.signature import ArrayType, ParameterType, size_names
from lanewise.language.spellings import Spelling
from lanewise.language.struct import element_type
from lanewise.language.stubs import Stub
from lanewise.logic.poly import Constraint

_COMBINATORS: dict[str, Implementation] = {
    **{name: getattr(views, name) for name in "iota indices replicate unzip concat split rotate coerce".split()},
    **{name: getattr(views, name) for name in "transpose flatten unflatten".split()},
    **{name: getattr(folds, name) for name in "reduce scan exclusive_scan segmented_scan segmented_reduce".split()},
    **{name: partial(methods.reduction, name) for name in "sum min max argmin argmax any all".split()},
    **{name: getattr(data_dependent, name) for name in "scatter hist sort segmented_sort expand".split()},
    "zip": views.zip_arrays,
    "map": maps.map_arrays,
    "where": maps.where,
    "filter": filters.filter_array,
    "partition": filters.partition,
    **LINEAR_COMBINATORS,
    **PRIMITIVES,
}


class ArrayTranslator(ArrayContext):
    def call(
        self, callee: FrontValue, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue] | None = None
    ) -> FrontValue:
        callee, keywords = as_pythons_own(callee, args), keywords or {}
        target = callee.kernel if isinstance(callee, ShapedKernel) else getattr(callee, "object", None)
        if self.derivative_order and isinstance(target, Definition) and target.backward:
            return derivatives.with_custom_vjp(
                self, target, partial(self._call, callee, args, keywords), args, keywords
            )
        return self._call(callee, args, keywords)

    def _call(self, callee: FrontValue, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        if self.computes_in_registers:
            return super().call(callee, args, keywords)
        target = callee.object if isinstance(callee, Static) else None
        if kind := next((each.__name__ for each in DERIVATIVES if each is target), None):
            return Builtin(f"lw.{kind}", partial(derivatives.derivative_of, kind)).call(self, args, keywords)
        if isinstance(target, Definition) and target.derivative:
            return derivatives.call_derivative(self, target, args, keywords)
        if isinstance(target, Stub) and target.name in _COMBINATORS:
            return Builtin(str(target), _COMBINATORS[target.name]).call(self, args, keywords)
        if isinstance(target, ArrayDefinition):
            with self.overriding(requires=self.requires):
                return calls.inline_definition(self, target, args, keywords)
        if isinstance(target, Launchable):
            return launch(self, target, args, keywords)
        if (builtin := builtin_for(target)) and builtin.name == "lw.zeros":
            return Builtin(builtin.name, shapes.zeros).call(self, args, keywords)
        if target is None or not any(isinstance(arg, ArrayValue) for arg in args):
            return super().call(callee, args, keywords)
        if target is len and len(args) == 1 and isinstance(args[0], ArrayValue):
            return natural(args[0].length)
        if target is not zip and any(target is each for each in (sum, min, max, any, all)) and len(args) == 1:
            # Python's own go over the rows, where `lw.sum` goes over every element.
            keywords = {"axis": Literal(0), **keywords} if target is sum else keywords
            if target is not sum and len(ArrayValue.of(args[0]).shape) > 1 and not keywords:
                message = f"`{target.__name__}` would compare whole rows"
                raise self.refuse("type-mismatch", message, f"write `lw.{target.__name__}(x)`")
        if target is zip or (len(args) == 1 and any(target is each for each in (sum, min, max, any, all))):
            return self.call(Static(Stub(target.__name__)), args, keywords)
        is_for_kernels = any(target is each for each in (sum, any, all))
        if getattr(target, "__module__", "") in ("builtins", "numpy") and (is_for_kernels or not builtin_for(target)):
            if help := equivalent_help(getattr(target, "__name__", "")):
                raise self.refuse("unsupported", f"{callee.describe()} cannot be called from compiled code", help)
        is_conversion = isinstance(element_type(target), Scalar | Complex) or isinstance(target, Spelling)
        if is_conversion or (
            builtin_for(target)
            and all(target is not each for each in (print, range, enumerate, reversed, isinstance, type))
        ):
            return maps.elementwise(self, lambda *each: self.call(callee, each, keywords), args, callee.describe())
        return super().call(callee, args, keywords)

    def array_attribute(self, array: ArrayValue, name: str) -> FrontValue:
        if name in methods.METHODS:
            method = Builtin(name, methods.METHODS[name])
            return Builtin(name, lambda cx, *args, **keywords: method.call(cx, [array, *args], keywords))
        if name == "size":
            return methods.size_of(self, array)
        if name == "T" and len(array.shape) == 1:
            return array
        if name in ("T", "mT") and len(array.shape) == 2:
            return views.transpose(self, array)
        if name == "at":
            return At(array, name_of(self.span.text.rpartition(".")[0]))
        if name == "view":
            return Builtin(name, partial(views.reinterpret, array))
        like = array.innermost
        is_part = name in ("real", "imag") and isinstance(like, Numeric)
        if is_part or (isinstance(like, RecordValue) and (name in like.fields or has_property(like, name))):
            part = maps.elementwise(self, lambda each: member(self, each, name), [array], name)
            is_view = is_part or (isinstance(like, RecordValue) and name in like.fields)
            return view_of(array, part) if is_view and isinstance(part, ArrayValue) else part
        if name in ("conjugate", "conj") and isinstance(like, ComplexValue | Numeric):
            conjugate = partial(call_complex, self, "conjugate")
            return Builtin(name, lambda cx: maps.elementwise(self, conjugate, [array], name))
        raise self.refuse("unsupported", f"{array.describe()} has no `{name}` in compiled code", equivalent_help(name))

    def array_operation(self, op: str, operands: Sequence[FrontValue]) -> FrontValue:
        return product(self, *operands) if op == "matmul" else maps.operate(self, op, operands)

    array_item, array_join_type, array_of = subscript, join_type_of_arrays, tabulate
    demand_unshared, demand_changeable, with_item = demand_unshared, demand_changeable, with_item
    conform_own, binding_parts = conformance.conformed, conformance.binding_parts

    def item_own(self, owner: FrontValue, index: FrontValue) -> FrontValue | None:
        target = owner.object if isinstance(owner, Static) else None
        return (
            ShapedKernel(target, index) if isinstance(target, Launchable) and hasattr(target, "__getitem__") else None
        )

    def list_of(self, items: Sequence[FrontValue]) -> FrontValue | None:
        return None if self.computes_in_registers else views.from_list(self, items)

    def field_own(self, array: FrontValue, rank: int) -> FrontValue | None:
        return None if self.computes_in_registers else records.as_whole_array(self, array, rank)

    def whole_field(self, array: FrontValue, wanted: ParameterType, what: str) -> FrontValue | None:
        if self.nest:
            return None
        assert isinstance(wanted, ArrayType)
        is_known = size_names(wanted) <= visible_sizes(self.frame).keys()
        return conform(self, array, wanted if is_known else replace(wanted, index_bound=None), what)

    def joinable_own(self, record: RecordValue) -> RecordValue | None:
        return None if self.nest else records.with_whole_arrays(self, record)

    def refuse_chosen_function(self, values: Sequence[FrontValue]) -> None:
        if all(map(is_function, values)):
            predicate = "is a different function on each path, but functions are resolved while compiling"
            help = "choose between the calls: `f(x) if condition else g(x)`"
            raise PathConflict("function-value", self.span, predicate, help)

    def assume(self, required: Constraint) -> None:
        if isinstance(self.frame.definition, ArrayDefinition):
            self.requires = (*self.requires, required)
