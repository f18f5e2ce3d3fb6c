# What every scenario starts from. The scenario runs on the node n1; the controller, the DNS server
# and Slurm's clients run on the machine "head", at the far end of n1's eth0.
# shellcheck shell=bash
set -Eeuo pipefail

# shellcheck source=tests/lab/expect.sh
source /src/tests/lab/expect.sh
# shellcheck source=tests/lab/parts.sh
source /src/tests/lab/parts.sh
# shellcheck source=tests/lab/sysfs.sh
source /src/tests/lab/sysfs.sh
# shellcheck source=tests/lab/machine.sh
source /src/tests/lab/machine.sh
# shellcheck source=tests/lab/gpus.sh
source /src/tests/lab/gpus.sh
# shellcheck source=tests/lab/sites.sh
source /src/tests/lab/sites.sh
# shellcheck source=tests/lab/records.sh
source /src/tests/lab/records.sh
# shellcheck source=tests/lab/boots.sh
source /src/tests/lab/boots.sh
# shellcheck source=tests/lab/incidents.sh
source /src/tests/lab/incidents.sh
# shellcheck source=tests/lab/systemd.sh
source /src/tests/lab/systemd.sh
# shellcheck source=tests/lab/programs.sh
source /src/tests/lab/programs.sh
# shellcheck source=tests/lab/watching.sh
source /src/tests/lab/watching.sh
# shellcheck source=tests/lab/needs.sh
source /src/tests/lab/needs.sh
# shellcheck source=tests/lab/jobs.sh
source /src/tests/lab/jobs.sh
# shellcheck source=tests/lab/kernel.sh
source /src/tests/lab/kernel.sh

HEAD_IP=192.0.2.1 NODE_IP=192.0.2.11 DOMAIN=cluster.example
declare -A pids

power_on() {
    trap 'fail "\"$BASH_COMMAND\" exited with $?"' ERR
    mkdir -p /var/log/lab /etc/nodegate
    cd /tmp
    echo n1 >/etc/hostname
    hostname n1
    printf '127.0.0.1 localhost\n%s head\n%s n1\n' "$HEAD_IP" "$NODE_IP" >/etc/hosts
    rm -f /etc/resolv.conf
    : >/etc/resolv.conf
    # The real /sys may show the host's fabric. Scenarios put stand-ins here.
    mount -t tmpfs tmpfs /sys/class
    mount -t tmpfs tmpfs /sys/bus

    ip netns add head
    touch /run/head.uts
    unshare --uts=/run/head.uts hostname head
    ip link add eth0 type veth peer name eth0 netns head
    ip address add "$NODE_IP/24" dev eth0
    on_head ip address add "$HEAD_IP/24" dev eth0
    local link
    for link in lo eth0; do
        ip link set "$link" up
        on_head ip link set "$link" up
    done
    eventually says 'state UP' ip link show eth0
}

ON_HEAD=(nsenter --net=/run/netns/head --uts=/run/head.uts env SLURM_CONF=/etc/head/slurm.conf)

on_head() { "${ON_HEAD[@]}" "$@"; }

# What a command is run through to be in the node's current boot. See boots.sh.
ON_NODE=()

# start NAME COMMAND...: runs a command in the background, with its output in the log NAME.
start() { in_background "$1" "${ON_NODE[@]}" "${@:2}"; }

start_on_head() { in_background "$1" "${ON_HEAD[@]}" "${@:2}"; }

in_background() {
    : >"/var/log/lab/$1"
    "${@:2}" &>>"/var/log/lab/$1" &
    pids[$1]=$!
}

is_running() { kill -0 "${pids[$1]}" 2>/dev/null; }

has_ended() { ! is_running "$1"; }

terminate() { kill -TERM "${pids[$1]}"; }

stop() {
    terminate "$1"
    wait "${pids[$1]}" || true
}

# halt NAME...: as a power cut would.
halt() {
    local name
    for name; do
        kill -KILL "${pids[$name]}" 2>/dev/null || true
        wait "${pids[$name]}" 2>/dev/null || true
    done
}

# started_with NAME cmdline|environ|comm: what /proc says of the process.
started_with() { tr '\0' ' ' <"/proc/${pids[$1]}/$2"; }

# logged NAME PATTERN
logged() { grep -Eq -- "$2" "/var/log/lab/$1"; }

# compile SOURCE [FLAGS...]: builds a C file of the source tree into the current folder.
compile() {
    gcc -Wall -Wextra -Werror -g -o "$(basename "$1" .c)" "/src/$1" "${@:2}"
}

# fenced PAGE NAME: the block of a page of the manual that is marked test=NAME.
fenced() { sed -n "/^\`\`\`.* test=$2\$/,/^\`\`\`\$/ { /^\`\`\`/!p }" "/src/$1" | grep ''; }

# as_documented PAGE NAME: runs those commands.
as_documented() {
    local commands
    commands=$(fenced "$@") && bash -euo pipefail -c "$commands"
}

# shellcheck disable=SC2034 # Scenarios use it.
AS_NOBODY=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
