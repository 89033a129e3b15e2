"""Runs the blocks of a Markdown page as a reader would. CONTRIBUTING.md gives the conventions."""

import ast
import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import lanewise as lw

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    language: str
    flags: list[str]
    text: str
    line: int

    @property
    def needs(self):
        """The modules without which it cannot run."""
        return [flag.removeprefix("needs=") for flag in self.flags if flag.startswith("needs=")]

    @property
    def file(self):
        """The name that its first line gives it."""
        named = re.match(r"(?:#|//) ([\w.-]+\.\w+)\n", self.text)
        return named and named[1]


def blocks_in(page):
    text = page.read_text(encoding="utf-8")
    for fence in re.finditer(r"^```(\w*)(.*)\n((?s:.*?))^```$", text, re.MULTILINE):
        yield Block(fence[1], fence[2].split(), fence[3], text.count("\n", 0, fence.start()) + 1)


def matches(promised, printed):
    """`...` stands for anything."""
    promised, printed = (re.sub(r"(?m) +$", "", text).strip("\n") for text in (promised, printed))
    return re.fullmatch(".*".join(map(re.escape, promised.split("..."))), printed, re.DOTALL) is not None


def run_python(block, module, *, may_fail):
    """What it prints, followed by the error that ends it."""
    path = Path(block.file or "example.py").absolute()
    path.write_text(block.text, encoding="utf-8")
    # `linecache` tells a changed file by its size and time.
    os.utime(path, (block.line, block.line))
    with redirect_stdout(io.StringIO()) as output:
        try:
            exec(compile(block.text, path, "exec", dont_inherit=True), vars(module))
        except lw.Error as error:
            if not may_fail:
                raise
            print(error)
    return output.getvalue()


def promised_lines(block):
    """The comments after its top-level `print`s."""
    lines = block.text.encode().splitlines()
    for statement in ast.parse(block.text).body:
        match statement:
            case ast.Expr(ast.Call(ast.Name("print"))):
                if comment := lines[statement.end_lineno - 1][statement.end_col_offset :].decode().strip(" #"):
                    yield comment


def commands_in(block):
    """Each command of a console block, with its output."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)


def run_command(command):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment["PYTHONUNBUFFERED"] = "1"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(command, shell=True, env=environment, timeout=120, **streams).stdout
