"""Measure the Python API, and print a Markdown table. docs/performance.md gives the method."""

import os
import random
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import agent_memory_fuse as amf

EDITORS, EDITS, SCOPES, FILES = 8, 25, 1000, 2000


def edit_often(flags, editor):
    """Returns how many edits raised an error."""
    errors = 0
    with amf.connect(**flags) as store:
        memory = store.scope()
        for step in range(EDITS):
            try:
                memory.edit("shared.md", "END", f"{editor}.{step}\nEND")
            except OSError:
                errors += 1
    return errors


def use_scopes(flags):
    """Returns the peak memory in MiB, and the most threads, with the four that call."""

    def use(number):
        memory = store.scope(f"app#user{number}#bot#main")
        memory.write("user.md", f"User {number} prefers tea.\n" * 80)
        assert memory.read("user.md") and memory.search("tea")
        return memory, len(os.listdir("/proc/self/task"))

    with amf.connect(**flags) as store, ThreadPoolExecutor(4) as callers:
        used = list(callers.map(use, range(SCOPES)))
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return peak / 1024, max(threads for _, threads in used)


def processes(count):
    return ProcessPoolExecutor(count, get_context("spawn"))


def parallel_edits(service, flags):
    from tests.support import faults

    chance, kinds = random.Random(1), [faults.throttle()]
    for applied in (True, False):
        kinds += [faults.drop(applied=applied), faults.server_error(applied=applied)]
    service.files.put("/shared.md", "END")
    service.choose(lambda _: chance.choice(kinds) if chance.random() < 0.1 else None)
    with processes(EDITORS) as pool:
        errors = sum(pool.map(edit_often, [flags] * EDITORS, range(EDITORS)))
    lines = Counter(service.files.get("/shared.md").split()[:-1])
    yield (
        f"{EDITORS} processes make {EDITS} edits each of one file, as a tenth of requests fail",
        f"{len(lines)} kept, {lines.total() - len(lines)} doubled, {errors} errors",
    )


def edit_after_save(service, flags):
    with amf.connect(**flags) as store:
        memory = store.scope()
        memory.write("user.md", "Prefers short answers.\n")
        before = service.count()
        memory.edit("user.md", "short", "brief")
    yield "An edit of a file that the handle has just saved", f"{service.count() - before} request"


def many_scopes(service, flags):
    with processes(1) as pool:
        mib, threads = pool.submit(use_scopes, flags).result()
    yield (
        f"{SCOPES:,} scopes in one process, each written, read and searched by one of 4 threads",
        f"{mib:.0f} MiB, {threads} threads",
    )


def searches(service, flags):
    from benchmarks.run import timed

    chance, vocabulary = random.Random(1), [f"w{number}" for number in range(10_000)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]

    def text():
        words = chance.choices(vocabulary, weights, k=480)
        return "".join(" ".join(words[at : at + 12]) + "\n" for at in range(0, len(words), 12))

    contents = {f"/{number % 40}/{number}.md": text() for number in range(FILES)}
    service.files.put_all(contents)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, amf.connect(**flags) as store:
        for path, content in contents.items():
            Path(folder + path).parent.mkdir(exist_ok=True)
            Path(folder + path).write_text(content)
        memory = store.scope()

        def search(query):
            before, start = service.count(), time.perf_counter()
            assert memory.search(query)
            return time.perf_counter() - start, service.count() - before

        yield f"A first search of {FILES:,} files", f"{search('w1')[1]} requests"
        time.sleep(1)
        yield "A search more than a second after the last listing", f"{search('w1')[1]} requests"
        for kind, query in [("three words", "w30 w300 w3000"), ("words in every file", "w0 w1 w2")]:
            grep = "grep -rc" + "".join(f" -e {word}" for word in query.split()) + " ."
            pairs = [(search(query)[0], timed(grep, folder)) for _ in range(31)]
            ours, theirs = (median(times) for times in zip(*pairs, strict=True))
            yield f"A warm search for {kind}", f"{ours / theirs:.2f} of the time of `grep -r`"


def main():
    # Here, so that the processes that are measured don't load them.
    from tests.support.api import keywords
    from tests.support.service import loopback_service

    print("| Work | Figure |\n|---|---|")
    for scenario in (parallel_edits, edit_after_save, many_scopes, searches):
        with loopback_service() as service:
            for work, figure in scenario(service, keywords(service)):
                print(f"| {work} | {figure} |", flush=True)
    print(f"\nOn {os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
