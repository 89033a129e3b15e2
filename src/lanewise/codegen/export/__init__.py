"""Writes the files of `lanewise build`, for programs without Python. docs/exporting.md is their specification."""
