from tests.fs.conftest import dialect, traits, virtual_time, world  # noqa: F401
