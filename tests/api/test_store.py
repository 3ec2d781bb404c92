import asyncio
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import agent_memory_fuse as amf
from tests.support import faults
from tests.support.api import fails, keywords
from tests.support.mounts import environment, run, wait_until


def python(script, tmp_path, *arguments):
    command = [sys.executable, "-W", "ignore:This process", "-c", script, *arguments]
    done = run(command, environment(tmp_path))
    assert not done.stderr
    return done.stdout


def test_scopes_share_a_thread_and_a_connection_but_no_file(store, service):
    threads = threading.active_count()
    handles = [store.scope(f"app#user{number}#bot#main") for number in range(20)]
    for number, memory in enumerate(handles):
        memory.write("user.md", f"tea{number}")
    for number, memory in enumerate(handles):
        assert [hit.text for hit in memory.search(f"tea0 tea{number}")] == [f"tea{number}"]
    assert threading.active_count() <= threads
    assert len({memory.session for memory in handles}) == 20
    assert len({id(memory._files.memory.remote.cache) for memory in handles}) == 1


def test_a_profile_names_the_scope_and_a_keyword_outranks_it(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text(
        "local = true\ndatabase = 'm.db'\ninterval = '5s'\n"
        "[profiles.user]\nscope = 'a#b#c#d'\nsession = 'ada'\nmountpoint = 'memory'\n"
    )
    with amf.connect(profile="user", config=config, session="bob", content_ttl=0.5) as store:
        store.scope().write("a.md", "tea")
    with amf.connect(local=True, database=tmp_path / "m.db") as store:
        assert [version.author for version in store.scope("a#b#c#d").history("a.md")] == ["bob"]
        assert store.scope().list() == []


@pytest.mark.parametrize("source", ["keyword", "variable", "read-only = true", "at = '1h'"])
def test_read_only_binds_every_change(service, monkeypatch, tmp_path, source):
    service.files.put("/a.md", "tea")
    flags = {"read_only": source == "keyword"}
    if source == "variable":
        monkeypatch.setenv("AGENT_MEMORY_READ_ONLY", "true")
    elif "=" in source:
        flags["config"] = tmp_path / "settings.toml"
        flags["config"].write_text(source)
    with amf.connect(**keywords(service), **flags) as store:
        memory = store.scope()
        assert memory.read("a.md") == "tea"
        for call, *rest in [("write", "x"), ("append", "x"), ("edit", "t", "s"), ("move", "b.md")]:
            with fails("EROFS"):
                getattr(memory, call)("a.md", *rest)
        with fails("EROFS"):
            memory.delete("a.md")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "give --endpoint"),
        ({"local": True, "cache_size": "lots"}, "not a size"),
        ({"local": True, "merge": "perhaps"}, "merge"),
        ({"local": True, "scope": ""}, "scope is empty"),
        ({"profile": "none"}, "can't read the settings file"),
    ],
)
def test_bad_settings_name_their_cause(flags, message):
    with fails("EINVAL", message):
        amf.connect(**flags)


def test_bad_arguments_name_their_cause(store):
    with fails("EINVAL", "blank"):
        store.scope("app#ada #bot#main")
    with pytest.raises(TypeError, match="endpiont"):
        amf.connect(endpiont="x")
    with pytest.raises(TypeError, match="bytes"):
        store.scope().write("a.md", b"tea")
    for scope, session in [("", None), ("a#b#c#d#e", None), ("a#*#*#*", None), (None, " ")]:
        with fails("EINVAL"):
            store.scope(scope, session=session)
    with fails("EINVAL", "separate accent"):
        store.scope("app#Jose\u0301#bot#main").list()


def test_a_refused_credential_is_not_quoted(service):
    wrong = keywords(service) | {"credential": "aksk:test-key-id:hunter2"}
    with amf.connect(**wrong) as store, fails("EACCES", "^(?!.*hunter2).*check the credential"):
        store.scope().read("a.md")


def test_closing_ends_calls_under_way_and_later_ones(store, memory, service):
    service.inject(faults.stall(applied=False))
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(memory.read, "a.md")
        wait_until(service.count)
        store.close()
        with fails("EBADF"):
            reading.result(10)
    with fails("EBADF", "closed"):
        memory.list()


def test_a_store_lasts_as_long_as_its_handles(service):
    memory = amf.connect(**keywords(service)).scope()
    gc.collect()
    memory.write("a.md", "tea")
    thread = memory._store._bridge._loop.thread
    del memory
    wait_until(lambda: [gc.collect()] and not thread.is_alive())


def test_asyncio_may_share_a_handle(memory):
    async def main():
        await asyncio.gather(*(asyncio.to_thread(memory.append, "a.md", "x") for _ in range(10)))

    asyncio.run(main())
    assert memory.read("a.md") == "x" * 10


def test_the_library_leaves_its_host_alone_and_lets_it_exit(service, tmp_path):
    script = f"""
import logging, os, signal, sys
import agent_memory_fuse as amf
assert not {{"trio", "click", "httpx"}} & set(sys.modules)

def host():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    ours = logging.getLogger("agent_memory_fuse")
    loggers = logging.root.handlers + ours.handlers
    return handlers, loggers, dict(os.environ), open("/proc/self/cmdline").read()

os.environ["AGENT_MEMORY_CREDENTIAL"] = "{service.credential}"
before = host()
memory = amf.connect(**{keywords(service) | {"credential": None}}).scope()
memory.write("a.md", "tea")
assert host() == before and "pyfuse3" not in sys.modules
assert all(getattr(amf, name).__doc__ for name in amf.__all__)
"""
    python(script, tmp_path)
    assert service.files.get("/a.md") == b"tea"


@pytest.mark.parametrize("is_local", [True, False])
def test_forked_children_go_on_after_their_parent_has_closed(service, tmp_path, is_local):
    flags = {"local": True} if is_local else keywords(service)
    script = f"""
import os, sys, threading
import agent_memory_fuse as amf

store = amf.connect(**{flags})
memory = store.scope()
memory.write("seen.md", "one")
busy = threading.Thread(target=lambda: [memory.append("log.md", "p") for _ in range(20)])
busy.start()
(started, has_started), (closed, has_closed) = os.pipe(), os.pipe()
for child in range(2):
    if not os.fork():
        memory.append("log.md", "c")
        os.write(has_started, b".")
        os.read(closed, 1)
        memory.append("log.md", "c")
        child or memory.write("seen.md", "two")
        assert memory.search("log")
        sys.exit()
    os.read(started, 1)
busy.join()
store.close()
os.write(has_closed, b"..")
assert [os.wait()[1], os.wait()[1]] == [0, 0]
memory = amf.connect(**{flags}).scope()
print(*sorted(memory.read("log.md")), memory.read("seen.md"), sep="")
print(len({{version.author for version in memory.history("log.md")}}))
"""
    assert python(script, tmp_path).split() == ["c" * 4 + "p" * 20 + "two", "3"]


def test_types_ship_with_the_package():
    assert {"py.typed", "__init__.pyi"} <= set(os.listdir(amf.__path__[0]))


def test_an_interrupt_at_any_point_of_a_call_leaves_the_store_usable(service, tmp_path):
    script = f"""
import faulthandler, itertools, sys, threading
import agent_memory_fuse as amf

def interrupt(frame, event, _):
    if event in ("call", "c_return") and next(points) == point:  # where Python handles signals
        raise KeyboardInterrupt

faulthandler.dump_traceback_later(25, exit=True)
with amf.connect(**{keywords(service)}) as store:
    memory = store.scope()
    for point in itertools.count():
        points = itertools.count()
        try:
            sys.setprofile(interrupt)
            memory.append("a.md", f"{{point}} ")
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            other = threading.Thread(target=memory.read, args=["a.md"])
            other.start()
            other.join()
print(point)
"""
    service.files.put("/a.md", "")
    last = python(script, tmp_path).strip()
    landed = service.files.get("/a.md").decode().split()
    assert int(last) > 20 and last in landed and len(set(landed)) == len(landed)


@pytest.mark.parametrize("holder", [frozenset, iter, lambda names: dict.fromkeys(names).keys()])
def test_patterns_bind_whatever_holds_them(service, holder):
    with amf.connect(**keywords(service), protect=holder(["/a.md"])) as store, fails("EPERM"):
        store.scope().write("a.md", "tea")


@pytest.mark.parametrize("flags", [{"protect": True}, {"session": ["a"]}, {"database": object()}])
def test_a_setting_of_the_wrong_type_is_not_taken_for_text(flags):
    with pytest.raises(TypeError):
        amf.connect(local=True, **flags)


def test_a_blank_in_an_id_never_leads_to_another_users_scope(service):
    with fails("EINVAL", "blank"):
        amf.connect(**keywords(service) | {"scope": "app#ada #bot#main"})
