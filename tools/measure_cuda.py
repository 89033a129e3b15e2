"""Measures `lanewise check` on a folder of CUDA C++, for the figures in docs/cuda-sources.md.

    python tools/measure_cuda.py FOLDER [--every N] [--barriers N] [--save FILE] [-- OPTIONS OF lanewise check]

Each `.cu` file that defines or launches a kernel is checked by a process of its own, with no results cached. A kernel
is a definition: it counts as checked if some file checks all the instances of it that it has. A file with a comment
such as `//--blockDim=[8,8] --gridDim=4`, as GPUVerify's tests have, is given that launch.

`--barriers` deletes a seeded sample of barriers, one at a time, from kernels that were checked with no finding. It
lists those whose loss is not found, since only reading tells whether they were needed.
"""

import argparse
import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

BARRIER = re.compile(r"^[ \t]*(__syncthreads\(\)|cg::sync\((cta|block)\)|(cta|block)\.sync\(\));", re.MULTILINE)
STATED_LAUNCH = re.compile(r"--(block|grid)Dim=\[?([\d,]+)")


def read(path):
    return Path(path).read_text("latin-1")


def check(path, options):
    """The findings, and the CPU seconds of the whole command."""
    stated = [f"--{axis}={extents}" for axis, extents in STATED_LAUNCH.findall(read(path)[:500])]
    command = [sys.executable, "-m", "lanewise", "check", str(path), "--verbose", "--format=json", *stated, *options]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    if not done.stdout.startswith("["):
        print(f"refused: {path}: {done.stderr.strip().splitlines()[-1:]}")
        return [], seconds
    return json.loads(done.stdout), seconds


def name_in(note):
    """The kernel that a note is about, without its template's arguments."""
    match = re.match(r"`([^`<]*)", note["message"])
    return match[1] if match else ""


def kernels_of(findings):
    """For each definition: its notes, and the errors and warnings that lie in it or name it."""
    kernels = defaultdict(list)
    for each in findings:
        if each["code"] in ("checked", "unchecked", "unknown-launch"):
            kernels[str(Path(each["file"]).resolve()), each["line"], name_in(each)].append(each)
    for each in (each for each in findings if each["severity"] != "note"):
        places = [(str(Path(at["file"]).resolve()), at["line"]) for at in (each, *each["notes"])]
        named = {name_in(note) for note in each["notes"]}
        owners = [key for key in kernels if key[2] in named]
        owners = owners or [key for key in kernels if any(is_within(key, *place) for place in places)]
        for key in owners:
            kernels[key].append(each)
    return kernels


def body_of(kernel):
    """The first and last line, by counting braces."""
    file, first, _ = kernel
    depth = 0
    for number, line in enumerate(read(file).split("\n")[first - 1 :], first):
        code = line.partition("//")[0]
        depth += code.count("{") - code.count("}")
        if depth <= 0 and "}" in code:
            return first, number
    return first, first


def is_within(kernel, file, line):
    first, last = body_of(kernel)
    return file == kernel[0] and first <= line <= last


def has(findings, word):
    return any(word in (each["code"], each["severity"]) for each in findings)


def best_of(results):
    """A file that is only a part of another gives less than that one does."""
    best = {}
    for result in results.values():
        for key, found in kernels_of(result["findings"]).items():
            best[key] = min(best.get(key, found), found, key=lambda f: (has(f, "unchecked"), has(f, "unknown-launch")))
    return best


def report(results):
    kernels = best_of(results)
    checked = [found for found in kernels.values() if not has(found, "unchecked")]
    print(f"{len(results)} files, median {statistics.median(each['seconds'] for each in results.values()):.2f} s")
    print(f"{len(kernels)} kernels, {len(checked)} checked; of those:")
    print(f"  {sum(not has(found, 'unknown-launch') for found in checked)} with every block known")
    print(f"  {sum(has(found, 'error') for found in checked)} with an error")
    print(f"  {sum(has(found, 'warning') for found in checked)} with a warning")
    reasons = Counter(
        next(each["message"] for each in found if each["code"] == "unchecked").partition("checked: ")[2][:100]
        for found in kernels.values()
        if has(found, "unchecked")
    )
    for reason, count in reasons.most_common():
        print(f"{count:4} unchecked: {reason}")
    for severity in ("error", "warning"):
        for (_, _, name), found in kernels.items():
            if first := next((each for each in found if each["severity"] == severity), None):
                print(f"{severity} {first['code']} in {name}: {first['file']}:{first['line']}")


def delete_barriers(results, count, options):
    candidates = []
    for key, found in best_of(results).items():
        if key[0] in results and {each["code"] for each in found} <= {"checked", "unknown-launch"}:
            text = read(key[0])
            lines = ((text.count("\n", 0, match.start()) + 1, match) for match in BARRIER.finditer(text))
            candidates += [(key, line, match) for line, match in lines if is_within(key, key[0], line)]
    sample = random.Random(0).sample(candidates, min(count, len(candidates)))
    noticed = 0
    for (file, _, name), line, match in sample:
        with tempfile.TemporaryDirectory() as folder:
            mutant = Path(folder, Path(file).name)
            mutant.write_text(f"{match.string[: match.start()]};{match.string[match.end() :]}", "latin-1")
            found, _ = check(mutant, ["-I", str(Path(file).parent), "--kernel", name, *options])
        if has(found, "error") or has(found, "warning"):
            noticed += 1
        else:
            print(f"not found: the barrier at {file}:{line} in {name}")
    print(f"{noticed} of {len(sample)} deleted barriers found, from {len(candidates)} candidates")


def main():
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth file")
    parser.add_argument("--barriers", type=int, default=0, metavar="N", help="delete N barriers")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the findings here, and resume from them")
    given, options = parser.parse_args(words[:split]), words[split + 1 :]

    with tempfile.TemporaryDirectory() as cache:
        os.environ["LANEWISE_CACHE"] = cache
        # These make the precompiled headers, which a user pays for only once.
        for header in ("cuda.h", "vector", "cuda_fp16.h"):
            Path(cache, "first.cu").write_text(f"#include <{header}>\n__global__ void k() {{}}")
            check(Path(cache, "first.cu"), options)
        measure(given, options)


def measure(given, options):
    paths = [path for path in sorted(given.folder.resolve().rglob("*.cu")) if re.search("__global__|<<<", read(path))]
    results = json.loads(given.save.read_text()) if given.save and given.save.exists() else {}
    for path in map(str, paths[:: given.every]):
        if path not in results:
            findings, seconds = check(path, options)
            results[path] = {"findings": findings, "seconds": seconds}
            if given.save:
                given.save.write_text(json.dumps(results))
    report(results)
    if given.barriers:
        delete_barriers(results, given.barriers, options)


if __name__ == "__main__":
    main()
