"""Usage: agent.py FILE NAME SEED LONGEST_PAUSE

Adds lines to a file in every style, pausing between calls, and starts again after ESTALE.
Prints each call, with its time and result.
"""

import errno
import os
import random
import sys
import time

LINES = 4
MOST_TRIES = 300
PAUSES = (0.003, 0.003, 0.02, 0.02, 0.1, 0.3, 1.1)  # on both sides of each of the mount's waits


def lines_of(name):
    return [f"- {name}{number}\n".encode() for number in range(LINES)]


def brief(value):
    if isinstance(value, bytes):
        added = [line[2:] for line in value.splitlines() if not line.startswith(b"- old ")]
        return f"{b','.join(added)!r} of {len(value)}"
    return f"size {value.st_size}" if isinstance(value, os.stat_result) else value


class Agent:
    def __init__(self, path, name, seed, longest_pause):
        self._path, self._name, self._random = path, name, random.Random(seed)
        self._longest_pause = float(longest_pause)

    def add_lines(self):
        styles = self._append, self._edit_in_place, self._overwrite, self._replace
        for line in lines_of(self._name):
            add = self._random.choice(styles)
            for _ in range(MOST_TRIES):
                try:
                    add(line)
                    break
                except OSError as error:
                    if error.errno != errno.ESTALE:
                        raise
                    time.sleep(self._random.uniform(0, min(0.3, self._longest_pause)))
            else:
                sys.exit(f"{self._name} was refused {MOST_TRIES} times")

    def _append(self, line):
        self._using(self._path, os.O_WRONLY | os.O_APPEND, self._write, line)

    def _edit_in_place(self, line):
        def edit(file, line):
            text = self._read_and_add(file, line)
            os.lseek(file, 0, os.SEEK_SET)
            self._write(file, text)
            self._call(os.ftruncate, file, len(text))

        self._using(self._path, os.O_RDWR, edit, line)

    def _overwrite(self, line, path=None):
        text = self._using(self._path, os.O_RDONLY, self._read_and_add, line)
        self._using(path or self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, self._write, text)

    def _replace(self, line):
        side_file = f"{self._path}.{self._name}.tmp"
        self._overwrite(line, side_file)
        self._call(os.rename, side_file, self._path)

    def _read_and_add(self, file, line):
        """It reads at once, page by page, or as Node does: up to the size that fstat gave."""
        size = self._call(os.fstat, file).st_size if self._random.random() < 1 / 3 else 0
        step, text = self._random.choice([4096, 1 << 20]), b""
        while not 0 < size <= len(text):
            if not (part := self._call(os.read, file, size - len(text) if size else step)):
                break
            text += part
        return line + text if self._random.random() < 0.3 else text + line

    def _write(self, file, text):
        self._call(os.write, file, text)

    def _using(self, path, flags, work, argument):
        file = self._call(os.open, path, flags)
        try:
            return work(file, argument)
        finally:
            self._call(os.close, file)

    def _call(self, call, *arguments):
        if self._random.random() < 0.3:
            time.sleep(min(self._random.choice(PAUSES), self._longest_pause))
        began, result = time.time(), None
        try:
            return (result := call(*arguments))
        except OSError as error:
            result = errno.errorcode[error.errno]
            raise
        finally:
            when = f"{began:.4f} +{time.time() - began:.4f}"
            print(when, self._name, call.__name__, *map(brief, arguments), "->", brief(result))


if __name__ == "__main__":
    Agent(*sys.argv[1:]).add_lines()
