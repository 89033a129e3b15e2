"""Checks a call's arguments against its signature. `binding.py` ties the parts together."""
