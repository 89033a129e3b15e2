"""The notes on performance that `lanewise check` adds to its findings."""
