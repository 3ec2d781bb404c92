"""In a round, four agents add lines to one new file. Each line must then be there exactly once."""

import math
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.stalls import agent
from tests.support.mounts import wait_until

NAMES = "ABCD"
PATIENCE = 600


class Round(NamedTuple):
    faults: list
    calls: list  # of all agents, in order

    @property
    def refusals(self):
        return sum(call.endswith("-> ESTALE") for call in self.calls)


def play(service, mounts, seed, longest_pause=math.inf):
    name, length = f"{seed}.md", random.Random(seed).choice([1, 1, 1500])
    old = [b"- old %d\n" % number for number in range(length)]
    service.files.put(f"/{name}", b"".join(old))
    for mount in mounts:
        wait_until((mount.path / name).exists)

    def run(index, who):
        arguments = name, who, f"{seed}{who}", str(longest_pause)
        return subprocess.run(
            [sys.executable, "-IS", agent.__file__, *arguments],
            cwd=mounts[index % len(mounts)].path,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    with ThreadPoolExecutor(len(NAMES)) as pool:
        agents = list(pool.map(run, range(len(NAMES)), NAMES))
    wanted = Counter(old + [line for who in NAMES for line in agent.lines_of(who)])
    stored = Counter(service.files.get(f"/{name}").splitlines(keepends=True))
    faults = [
        *(ended.stderr for ended in agents if ended.returncode),
        *(f"lost {line}" for line in wanted - stored),
        *(f"stray {line[:40]}" for line in stored - wanted),
    ]
    return Round(faults, sorted(call for ended in agents for call in ended.stdout.splitlines()))
