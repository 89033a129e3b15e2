"""`lanewise run`: a sequence over files of batches. A bad batch is reported, and the others still run."""

from __future__ import annotations

import sys
import zipfile
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.cli.loading import Misuse
from lanewise.cli.naming import named_definition
from lanewise.cli.results import is_foreign, remove_result, write_result
from lanewise.diagnostics.errors import TargetError
from lanewise.sequences.sequence import Sequence
from lanewise.sequences.streaming import outcomes

_SUFFIXES = (".npy", ".npz")
_SECONDS_TO_CONNECT = 10


def run(
    reference: str, paths: Iterable[Path], output: Path, config: Path | None, streams: int, scheduler: str | None
) -> int:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    files = _batch_files(paths, output)
    if streams < 1:
        raise Misuse(f"--streams must be 1 or more, not {streams}")
    seconds: dict[str, float] = defaultdict(float)
    done, console = 0, Console(stderr=True)
    with ExitStack() as stack:
        sequence: Sequence = stack.enter_context(named_definition(reference, Sequence, "sequence"))
        sequence = sequence if config is None else sequence.configure(config)
        client = None if scheduler is None else stack.enter_context(_client(scheduler))
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Misuse(f"cannot make the folder {output}: {error.strerror}") from None
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = stack.enter_context(Progress(*columns, console=console, disable=not console.is_terminal))
        task, started = bar.add_task("batches", total=len(files)), deque[Path]()

        def complain(file: Path, cause: object) -> None:
            print(f"lanewise: {file}: {cause}", file=sys.stderr)

        def batches() -> Iterator[dict[str, Any]]:
            for file in files:
                try:
                    # The earlier result goes first, so that not even a crash leaves it standing for this batch.
                    remove_result(_output_for(file, output))
                except OSError as error:
                    complain(_output_for(file, output), f"cannot be replaced, and is not of this run: {error.strerror}")
                    bar.advance(task)
                    continue
                try:
                    inputs = _read(file, sequence)
                except Exception as error:
                    complain(file, _cause(error))
                    bar.advance(task)
                else:
                    started.append(file)
                    yield inputs

        for outcome in outcomes(sequence, batches(), streams, client, timed=True):
            file = started.popleft()
            bar.advance(task)
            if outcome.error is not None:
                complain(file, outcome.error)
                continue
            try:
                write_result(_output_for(file, output), outcome.outputs)
            except OSError as error:
                complain(_output_for(file, output), f"cannot be written: {error.strerror}")
                continue
            done += 1
            for name, time in outcome.seconds.items():
                seconds[name] += time
    _print_times(seconds, done)
    print(f"{done} of {len(files)} batch{'es' * (len(files) != 1)} written to {output}")
    return int(done < len(files))


def _batch_files(paths: Iterable[Path], output: Path) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise Misuse(f"{path} does not exist")
        found = sorted(each for each in path.iterdir() if not each.name.startswith(".")) if path.is_dir() else [path]
        if not (found := [each for each in found if each.suffix.lower() in _SUFFIXES]):
            raise Misuse(f"{path} {'holds' if path.is_dir() else 'is'} no .npy or .npz file")
        files += found
    files = list({file.resolve(): file for file in files}.values())
    inputs, stems = {file.resolve() for file in files}, Counter(file.stem.casefold() for file in files)
    for file in files:
        result = _output_for(file, output)
        if stems[file.stem.casefold()] > 1:
            raise Misuse(f"{file} and another input would both be written to {result}")
        if result.resolve() in inputs:
            raise Misuse(f"the result for {file} would replace an input: choose another --output")
        if is_foreign(result):
            help = "move or delete it, or choose another --output"
            raise Misuse(f"the result for {file} would replace {result}, which `lanewise run` did not write: {help}")
    return files


def _output_for(file: Path, output: Path) -> Path:
    return output / f"{file.stem}.npz"


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise TargetError("missing-extra", '--scheduler needs Dask: pip install "lanewise[dask]"') from None
    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Misuse(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _read(file: Path, sequence: Sequence) -> dict[str, Any]:
    """The inputs of one batch, by name. Any other arrays in an archive are ignored."""
    names = [parameter.name for parameter in sequence._wiring.signature.parameters]
    with file.open("rb") as stream:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if len(names) != 1:
                raise ValueError(f"it is one array, but the inputs are {', '.join(names)}: save them with `np.savez`")
            loaded = {names[0]: loaded}
        if missing := [name for name in names if name not in loaded]:
            raise ValueError(f"it has no array `{missing[0]}`, only {', '.join(loaded) or 'none'}")
        return {name: np.asarray(loaded[name])[()] for name in names}


def _cause(error: Exception) -> str:
    if "pickle" in str(error):
        return "it is not a NumPy file of plain numbers, and pickled objects are never loaded"
    if isinstance(error, EOFError | zipfile.BadZipFile) or "could only read" in str(error):
        return f"it is damaged or cut short ({error})"
    return getattr(error, "strerror", None) or str(error)


def _print_times(seconds: Mapping[str, float], batches: int) -> None:
    if seconds:
        width, total = max(len("step"), *map(len, seconds)), sum(seconds.values())
        print(f"{'step':{width}}  ms a batch  share")
        for name, time in seconds.items():
            print(f"{name:{width}}  {1e3 * time / batches:10.3f}  {time / total:5.0%}")
