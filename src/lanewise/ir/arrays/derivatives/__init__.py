"""Differentiates the array IR, before fusion, as Futhark does ("AD for an Array Language with Nested Parallelism").

The front end emits a `Differentiate` around a function's code (`nodes.py`), and `expansion.py` replaces each one by
ordinary operations, inner ones first. So a derivative can be differentiated again, and is fused like any other code.

1. `simplify.py` inlines views and chains of maps, and `normal_form.py` leaves fewer cases to differentiate.
2. `activity.py` finds the values that both depend on the arguments and reach the result.
3. `forward.py` adds a tangent beside each of those. `reverse.py` runs through the code backwards, and needs loops with
   no early exits, which `exits.py` makes. Both take the derivatives of intrinsics from `rules.py`.

In reverse, the body of a map or a branch is computed again, and only a sequential loop keeps a tape. A read of an array
adds to the array's adjoint. That addition is kept as a nest of loops (`terms.py`) until the adjoint is needed, and then
becomes a map of sums if its indices can be solved for, or else a scatter (`sums.py`).
"""
