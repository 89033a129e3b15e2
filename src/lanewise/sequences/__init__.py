"""Checked chains of kernels, stencils, array functions and plain Python, which run as one plan.

- What users write: `sequence`, `steps` and `algorithm`. Pickles name these modules and their classes.
- Checking and planning: `wiring` checks the whole chain, `step_binding` one step, and `planning` makes the plan.
- Running many batches: `streaming`, with `batches`, `failures` and `snapshots`.
- Files of settings: `configuration`.
"""
