"""The exceptions that lanewise raises. All of them pickle."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.diagnostics.diagnostic import Diagnostic, Note, diagnose
from lanewise.diagnostics.span import Span


class Error(Exception):
    """The base of every lanewise error. `lanewise explain CODE` prints the page for its `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"error[{self.code}]: {self.message}"

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the compiler."""
        from lanewise.diagnostics.notebooks import brief_traceback

        return brief_traceback(self, f"error[{self.code}]")

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses' constructors take other arguments than `args` holds, so unpickling must not call them.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class CompileError(Error):
    """The program is refused. `code` is that of the first diagnostic."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics[0].code, self.diagnostics[0].message)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class ArgumentError(Error):
    """A call or a setting is refused, before anything is written."""

    def __init__(self, code: str, parameter: str, expected: str, got: str, help: str = "") -> None:
        super().__init__(code, f"`{parameter}`: expected {expected}, got {got}" + (help and f"\nhelp: {help}"))
        self.parameter = parameter
        self.expected = expected
        self.got = got
        self.help = help


class KernelError(Error):
    """A run-time check failed. `thread` and `block` are (x, y, z), and `values` are the numbers in the message."""

    def __init__(
        self,
        code: str,
        message: str,
        span: Span,
        thread: tuple[int, int, int],
        block: tuple[int, int, int],
        values: Iterable[int | float] = (),
        notes: Iterable[Note] = (),
        help: str = "",
    ) -> None:
        super().__init__(code, message)
        self.diagnostic = diagnose(code, span, message, notes=notes, help=help)
        self.file = span.file
        self.line = span.line
        self.thread = thread
        self.block = block
        self.values = tuple(values)

    def __str__(self) -> str:
        return str(self.diagnostic)


class ActorError(Error):
    """An actor or its system has stopped, or can never do what was asked."""


class TargetError(Error):
    """A device, driver or toolkit is missing or failed. The message says what to install or change."""


class InternalError(Error):
    """A fault in lanewise, not in the user's program."""

    def __init__(self, message: str) -> None:
        super().__init__("internal-error", message)

    def _render_traceback_(self) -> list[str]:
        """Gives the whole traceback, which a bug report needs."""
        import traceback

        return "".join(traceback.format_exception(self)).splitlines()
