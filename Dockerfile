# Any Debian or Ubuntu whose python3 is 3.11 or newer. docs/deployment.md says how to run the image.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates fuse3 python3 tini \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# pyfuse3 has no wheels, so it is compiled here.
FROM runtime AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        gcc libc6-dev libfuse3-dev pkg-config python3-dev python3-pip python3-venv
WORKDIR /source
COPY pyproject.toml README.md scripts/constraints.txt ./
COPY src src
RUN python3 -m venv --without-pip /opt/agent-memory-fuse \
    && python3 -m pip --python /opt/agent-memory-fuse/bin/python \
        install --no-cache-dir --constraint constraints.txt .

FROM runtime AS installed
COPY --from=build /opt/agent-memory-fuse /opt/agent-memory-fuse

FROM installed AS notices
COPY packaging/notices.py /
RUN /opt/agent-memory-fuse/bin/python /notices.py image > /THIRD-PARTY-NOTICES.txt

FROM installed
COPY --from=notices /THIRD-PARTY-NOTICES.txt /opt/agent-memory-fuse/
# fusermount3 can't unmount without /etc/mtab, which an engine need not provide.
# /memory is a link, since a host's AppArmor may let fusermount3 mount under /mnt but not there.
RUN ln -s /opt/agent-memory-fuse/bin/agent-memory-fuse /usr/local/bin/ \
    && { [ -L /etc/mtab ] || ln -s /proc/self/mounts /etc/mtab; } \
    && groupadd --gid 10001 agent-memory \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /state agent-memory \
    && install -d -o agent-memory -g agent-memory /mnt/memory /state \
    && ln -s /mnt/memory /memory \
    && echo user_allow_other >> /etc/fuse.conf

# Not root, so that of all that runs here only the setuid fusermount3 holds CAP_SYS_ADMIN.
USER 10001:10001
# MOUNTPOINT tells the health check where to look.
ENV MOUNTPOINT=/memory AGENT_MEMORY_STATE_DIR=/state XDG_DATA_HOME=/state
# The text of failed saves, and the database of --local, must outlive the container.
VOLUME /state

# Docker gives a meaning only to 0 and 1.
HEALTHCHECK --interval=30s --timeout=20s --start-period=30s \
    CMD agent-memory-fuse status --mountpoint "$MOUNTPOINT" || exit 1

# tini reaps the orphans of `run`'s command.
ENTRYPOINT ["tini", "--", "agent-memory-fuse"]
CMD ["mount", "/memory"]
