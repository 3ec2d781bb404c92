from agent_memory_fuse.memory.read.cache import ContentCache

TEXT = b"x" * 700  # which costs 1,000 bytes


def test_what_was_used_least_recently_makes_room():
    cache = ContentCache(3000)
    for name in "abc":
        cache.offer(name, TEXT)
    assert cache.get("a") == TEXT
    cache.offer("b", TEXT)
    cache.offer("d", TEXT)
    assert (set(cache.hashes), cache.size) == (set("abd"), 3000)
    cache.offer("large", TEXT * 3)
    assert (set(cache.hashes), cache.size) == ({"large"}, 2400)


def test_content_over_the_limit_displaces_nothing():
    cache = ContentCache(1000)
    cache.offer("a", TEXT)
    cache.offer("b", TEXT + b"x")
    assert (cache.get("a"), cache.get("b")) == (TEXT, None)


def test_discarding_frees_the_room_once():
    cache = ContentCache(1000)
    cache.offer("empty", b"")
    assert (cache.get("empty"), cache.size) == (b"", 300)
    cache.discard("empty")
    cache.discard("empty")
    assert (cache.get("empty"), cache.size) == (None, 0)
