"""Building the image and the bundle takes minutes, so this checks only what tends to go stale."""

import re
from pathlib import Path

import pytest

from agent_memory_fuse.cli.commands.mounts.mount import mount

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "name",
    [
        "Dockerfile",
        "packaging/kubernetes/sidecar.yaml",
        "systemd/agent-memory-fuse@.service",
        "systemd/user/agent-memory-fuse@.service",
        "systemd/example.env",
    ],
)
def test_every_variable_is_one_that_mount_reads(name):
    used = set(re.findall(r"AGENT_MEMORY_\w+", (CHECKOUT / name).read_text()))
    assert used
    assert used <= {parameter.envvar for parameter in mount.params}


def test_the_build_context_is_exactly_what_the_dockerfile_copies():
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (CHECKOUT / "Dockerfile").read_text(), re.M)
    sources = set(" ".join(copies).split())
    assert sources == set(re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.M))
    assert all((CHECKOUT / source).exists() for source in sources)


def test_the_text_of_failed_saves_outlives_a_container_and_a_pod():
    image = (CHECKOUT / "Dockerfile").read_text()
    [state] = re.findall(r"AGENT_MEMORY_STATE_DIR=(\S+)", image)
    assert f"\nVOLUME {state}\n" in image
    pod = (CHECKOUT / "packaging/kubernetes/sidecar.yaml").read_text()
    [volume] = re.findall(rf"name: (\w+), mountPath: {state}\b", pod)
    [claim] = re.findall(rf"name: {volume}, persistentVolumeClaim: {{claimName: ([\w-]+)", pod)
    assert f"kind: PersistentVolumeClaim\nmetadata:\n  name: {claim} " in pod
