"""The actors' message queues and clocks, written in lanewise so that one source serves the CPU, a GPU and the host.

A *participant* is the host or one actor. A *link* carries messages from one participant to another, and each of the two
holds an *end* of it. Read `layout` for the memory and `rings` for the queue, and then `actor_end` and `host_end`, which
build the actors' and the host's operations on them.
"""
