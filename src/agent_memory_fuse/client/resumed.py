"""A store for settling the writes of a process that has ended."""

from agent_memory_fuse.client.store import HttpStore
from agent_memory_fuse.model.scope import Scope


class ResumedStore(HttpStore):
    """Takes the place of `session`, as if it had begun to write `age` seconds ago.

    A write that is tried `again` is then looked for in history under that author and since that
    time. It shares the connection of `live`.
    """

    def __init__(self, live: HttpStore, store: str, scope: Scope, session: str, age: float) -> None:
        super().__init__(live.channel, store, scope, session, None)
        self.detector = live.detector
        self._author.since -= age
