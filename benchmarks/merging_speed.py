"""Time the merge and `diff` on awkward texts of 100 KiB, and see how long another thread waits."""

import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor

from agent_memory_fuse.merge.three_way import merge
from agent_memory_fuse.merge.unified_diff import hunks

LIMIT = 100 * 1024


def text(lines):
    return (
        "".join(f"{line}\n" for line in lines).encode()[: LIMIT - 20].rpartition(b"\n")[0] + b"\n"
    )


def cases():
    rng = random.Random(0)

    def at_both_ends(base):
        return base, b"ours\n" + base, base + b"theirs\n"

    ordinary = (f"- an ordinary note about subject number {n}" for n in range(3000))
    yield "An ordinary list", at_both_ends(text(ordinary))
    bullets = [f"- {n:x}" for n in range(15_000)]
    yield "15,000 bullets", at_both_ends(text(bullets))
    yield "Two new lists", (b"", text(bullets), text(bullets[::2] + bullets[:1]))
    yield "Shuffled bullets", [text(rng.sample(bullets, len(bullets))) for _ in range(3)]
    yield "Swapped neighbours", (text(bullets), text(bullets[n ^ 1] for n in range(15_000)), b"")
    few = bullets[:13_000]
    yield "A reversed list", (text(few), text(few[::-1]), text([*few, "- theirs"]))
    yield "All deleted but a few", (text(few), text(few[::1000]), text(few[::999]))
    ticked = [f"{bullet} x" for bullet in bullets[:10_000]]
    yield "All ticked", (text(few[:10_000]), text([*ticked, "- o"]), text([*ticked, "- t"]))
    count = [n % 120 for n in range(30_000)]
    halved = text("x" if n % 2 else n for n in count)
    yield "Every second line replaced", (text(count), halved, text(count) + b"theirs\n")
    for lines in 7900, 33_000, 51_000:
        yield f"{lines:,} random digits", [text(rng.choices("012", k=lines)) for _ in range(3)]
    yield "33,000 equal lines", at_both_ends(text("x" * 33_000))
    run = text("x" * 4000)
    yield "Two runs", (run + b"y\n" * 4000, run + b"y\n" * 3999, run[2:] + b"y\n" * 4000)
    yield "Blank lines", at_both_ends(text([""] * LIMIT))
    yield "One line", at_both_ends(b"`" * (LIMIT - 20) + b" `\n")
    nested = text("\t" * (n % 30) + f"- {n}" for n in range(9000))
    yield "Deep nesting", (b"", nested + b"ours\n", nested + b"theirs\n")
    yield "Under a long heading", at_both_ends(text(["# " + "x" * 50_000, *bullets]))


def in_a_thread(work, *arguments):
    """The result, its seconds of CPU time, and the longest that this thread couldn't run."""
    with ThreadPoolExecutor(1) as pool:
        cpu_start = time.process_time()
        start = last = time.perf_counter()
        future, longest = pool.submit(work, *arguments), 0
        while last == start or not future.done():
            time.sleep(0.001)
            now = time.perf_counter()
            longest, last = max(longest, now - last), now
    return future.result(), time.process_time() - cpu_start, longest


def main():
    print("| Text | Result | Merge | Longest wait | `diff` |\n|---|---|---|---|---|")
    for name, (base, ours, theirs) in cases():
        merged, seconds, wait = in_a_thread(merge, base, ours, theirs)
        _, diff_seconds, _ = in_a_thread(list, hunks(base, ours))
        result = "conflict" if merged is None else "merged"
        print(
            f"| {name} | {result} | {seconds:.2f} s | {wait * 1000:.0f} ms | {diff_seconds:.2f} s |"
        )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")


if __name__ == "__main__":
    main()
