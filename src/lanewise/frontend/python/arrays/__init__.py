"""Types an array function into one sequential program, in which the loops that may run in parallel are marked.

Pull arrays. While typing, an array is a `PullArray`: a length, and a Python function that emits the IR for the element
at a given index. We call that function the array's rule. `x * y` or `x[::-1]` only builds a new rule and emits nothing.
A consumer such as `lw.sum` emits a `ParallelLoop` and runs the rule in its body. So producers are fused into their
consumers without a fusion pass, and no temporary array is made.

Probing. A rule must have a type before anything reads it. So each new rule is run once on an undefined index, in a
region that is thrown away. This probe gives a sample element, whose types and row lengths hold for all elements, and an
estimate of one element's cost. Within a probe, other arrays give their samples and do not run their rules, so a long
chain of maps is typed in linear time.

When an array is stored. Results, arguments of kernels, the outputs of scans, filters and scatters, and arrays that
leave a branch or are carried by a loop must be in memory. Any other array is stored only if computing it again for each
reader would cost too much. That shows only once the readers are typed, so the decision is recorded by source position
in `ArrayDecisions`, and the function is typed again, until no decision changes.

Only the host can allocate. An array that is stored inside a map therefore gets one buffer for all iterations, allocated
before the outermost loop, with an upper bound on its length. If there is no bound, the next pass makes that map a
sequential loop on the host.

- `core/` has pull arrays, lengths, storage and joins.
- `combinators/` has `lw.map`, `lw.reduce` and the rest.
- `translator.py` connects them to Python's syntax, and `function.py` is the entry point.
"""
