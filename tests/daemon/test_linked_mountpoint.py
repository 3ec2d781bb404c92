from tests.daemon.test_users import OWNER, machine, pytestmark  # noqa: F401


def test_an_ordinary_user_mounts_on_a_symlink_as_the_image_does(machine):  # noqa: F811
    script = """ln -s memory home/link
    agent-memory-fuse run --local home/link -- sh -c 'date > home/link/a.md; ls home/memory'
    ls home/memory"""
    assert machine.sh(script, OWNER).stdout == "a.md\n"
