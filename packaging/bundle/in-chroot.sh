# shellcheck shell=sh disable=SC2016 # inner shells expand what is quoted
# What `check` runs in the chroot, once as root and once as an ordinary user.
set -eu
HOME=$(mktemp -d)
export HOME
cd

ok() { echo "ok, as $(id -un): $*"; }
fail() { echo "FAILED, as $(id -un): $*" >&2; exit 1; }
is_mounted() { grep -q " $HOME/memory " /proc/self/mountinfo; }

# await PROCESS LOG TEXT
await() {
  until grep -qs "$3" "$2"; do
    kill -0 "$1" || fail "$(cat "$2")"
    sleep 0.1
  done
}

# start [ARGUMENT OF env]... agent-memory-fuse mount FLAG...
start() {
  rm -f log
  env "$@" memory 2>log &
  daemon=$!
  await "$daemon" log " mounted "
}

[ -z "$(find /usr /bin/ -name 'python*' -type f -perm /111 2>/dev/null)" ] || fail "Python is here"
ok "there is no Python"

agent-memory-fuse --help >/dev/null
ok "every command loads"

grep -q '^  pyfuse3 ' /opt/agent-memory-fuse/THIRD-PARTY-NOTICES.txt || fail "no licence notices"
ok "the licence notices are there"

start agent-memory-fuse mount --local
echo hello >memory/a.md
sed -i s/hello/goodbye/ memory/a.md
agent-memory-fuse diff memory/a.md | grep -q +goodbye || fail "diff, which loads a library late"
agent-memory-fuse status --mountpoint memory >/dev/null
agent-memory-fuse umount memory
wait "$daemon"
! is_mounted || fail "still mounted"
ok "mount, write, diff, status, umount"

start agent-memory-fuse mount --local
kill -KILL "$daemon"
wait "$daemon" 2>/dev/null || true
[ "$(agent-memory-fuse run --local memory -- cat memory/a.md)" = goodbye ] || fail "file lost"
ok "run clears a dead mount, and reads the file back"

agent-memory-fuse run --local memory -- agent-memory-fuse status --mountpoint memory >/dev/null
ok "the bundle can start itself"

key=aksk:id:SECRET
agent-memory-fuse serve --port 0 --credential "$key" 2>served &
service=$!
await "$service" served " serving "
export AGENT_MEMORY_INSTANCE=local AGENT_MEMORY_STORE=agent_files
AGENT_MEMORY_ENDPOINT=$(grep -o 'http://[^ ]*' served)
export AGENT_MEMORY_ENDPOINT

for setting in UNRELATED=1 LD_LIBRARY_PATH=/users/own; do
  env "$setting" sh -c env | sort >expected
  env "$setting" agent-memory-fuse run --credential-command "sh -c 'env >of-provider; echo $key'" \
    memory -- sh -c env >of-command
  sort of-command | diff expected - || fail "run's command got another environment"
  sort of-provider | diff expected - || fail "the credential command got another environment"
done
ok "over HTTP, run's command and a credential command get the user's environment"

# The bundle's launcher changes this variable, which here lies right after the arguments.
start -i LD_LIBRARY_PATH=/users/own "AGENT_MEMORY_CREDENTIAL=$key" "PATH=$PATH" "HOME=$HOME" \
  agent-memory-fuse mount --endpoint "$AGENT_MEMORY_ENDPOINT" --instance local \
  --store agent_files --credential "$key"
! grep -a SECRET "/proc/$daemon/cmdline" "/proc/$daemon/environ" || fail "the secret shows"
ok "the secret leaves the process list"

mkdir spy
printf '#!/bin/sh\nenv >"$HOME/of-fusermount"\nexec %s "$@"\n' "$(command -v fusermount3)" \
  >spy/fusermount3
chmod +x spy/fusermount3
PATH=$HOME/spy:$PATH agent-memory-fuse umount memory
wait "$daemon"
[ -s of-fusermount ] || fail "fusermount3 wasn't run"
! grep -E '^(LD_|_PYI_)' of-fusermount || fail "fusermount3 got the bundle's variables"
ok "fusermount3 gets none of the bundle's variables"

kill "$service"
wait "$service"
