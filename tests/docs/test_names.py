"""The public names are exactly those of the manual."""

import builtins
import re
from types import ModuleType

from support.pages import ROOT

import lanewise as lw

MANUAL = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
MODULES = {"lw": lw, "lw.random": lw.random, "lw.unsafe": lw.unsafe}


def public_names(module):
    return {name for name in dir(module) if name[0] != "_" and not isinstance(getattr(module, name), ModuleType)}


def test_the_manual_has_every_public_name():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]*`", MANUAL))))
    assert [name for module in MODULES.values() for name in sorted(public_names(module) - words)] == []


def test_every_name_in_the_manual_is_public():
    named = set(re.findall(r"\b(lw(?:\.random|\.unsafe)?)\.([A-Za-z]\w*)\b(?![*{])", MANUAL))
    unknown = {f"{path}.{name}" for path, name in named if name not in public_names(MODULES[path])}
    assert unknown <= MODULES.keys()


def test_a_star_import_hides_no_builtin():
    names = {}
    exec("from lanewise import *", names)
    assert {"kernel", "f32", "sqrt", "scan", "Sequence"} <= names.keys()
    assert not names.keys() & vars(builtins).keys()
