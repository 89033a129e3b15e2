"""The compiled code of actors. `lanewise.actors` runs it."""
