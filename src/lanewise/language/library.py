"""Finds the helpers that give a part of the language its meaning, and are themselves written in it.

They are compiled like a user's code, so the front end names them, and none is imported until a program needs it.
"""

from __future__ import annotations

from importlib import import_module

from lanewise.language.definition import Func


def library_helper(module: str, name: str) -> Func:
    helper: Func = getattr(import_module(f"lanewise.library.{module}"), name)
    return helper
