"""What fuse/pyfuse3_hook.py assumes of pyfuse3. As a program, this file is a traced mount."""

import itertools
import signal
import sys

import pyfuse3
import trio

from agent_memory_fuse.fuse.pyfuse3_hook import waiting_through


class Traced(pyfuse3.Operations, trio.abc.Instrument):
    def __init__(self):
        super().__init__()
        self.lock = trio.Lock()
        self.has_lied = False

    def after_task_step(self, task):
        print("step")

    async def statfs(self, ctx):
        print("handler")
        return pyfuse3.StatvfsData()

    async def wait(self, fd):
        print("overlap" if self.lock.locked() else "wait")
        async with self.lock:
            if not self.has_lied:
                with trio.move_on_after(0.05) as silence:
                    await trio.lowlevel.wait_readable(fd)
                if silence.cancelled_caught:
                    self.has_lied = True
                    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
                    print("lie")
            else:
                signal.setitimer(signal.ITIMER_REAL, 0)
                await trio.lowlevel.wait_readable(fd)
                print("readable")


async def serve(traced, path):
    with waiting_through(traced.wait):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pyfuse3.main)
            with trio.fail_after(10):
                while not traced.has_lied:
                    await trio.sleep(0.01)
            await trio.run_process(["stat", "--file-system", *[path] * 5], capture_stdout=True)
            nursery.cancel_scope.cancel()


def test_pyfuse3_waits_and_reads_as_we_assume(tmp_path):
    from tests.support.mounts import environment, run

    try:
        trace = run([sys.executable, __file__, tmp_path], environment(tmp_path)).stdout.split()
    finally:
        run(["fusermount3", "-uzq", tmp_path], environment(tmp_path), code=None)
    before_handlers = [first for first, then in itertools.pairwise(trace) if then == "handler"]
    assert before_handlers == ["readable"] * 5, "something comes between a wait and its handler"
    assert "overlap" in trace, "pyfuse3 lets only one task wait"
    assert trace[trace.index("lie") + 1] in ("wait", "overlap"), "no new wait after a signal"


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda number, frame: None)
    operations = Traced()
    pyfuse3.init(operations, sys.argv[1], set())
    trio.run(serve, operations, sys.argv[1], instruments=[operations])
    pyfuse3.close()
