# What a command costs, and the script that is the baseline for nodegate's checks.
# shellcheck shell=bash

# cost STATUS COMMAND...
cost() {
    [[ -x cost ]] || compile benches/cost.c -O2
    ./cost "$@" 2>/var/log/lab/cost
}

# checks_as_script PATH: of 8 ports, an interface, a mount and a file.
# shellcheck disable=SC2016 # The script expands them.
checks_as_script() {
    touch /run/marker
    script "$1" 'set -e' \
        '[ "$(grep -l ACTIVE /sys/class/infiniband/*/ports/*/state | wc -l)" = 8 ]' \
        'ip -4 address show dev eth0 up | grep -q inet' \
        'mountpoint -q /scratch' 'timeout 10 stat -f /scratch' 'test -e /run/marker'
}
