"""The host's side of actors, which are resident kernels that handle messages.

The modules at this level are what users hold: a definition, a system, an actor's handle and an envelope. `setup/`
checks a system and lays out its memory, and `running/` starts, watches and ends it. The queues are in `library.mail`,
and each device runs the actors in its own way, behind `devices.base.ActorRunner`.
"""
