"""The languages that the printer can write. Each is a table of spellings; `base.Dialect` explains the entries."""
