# Real systemd as PID 1 of the node, with Debian's slurmd.service. It shares the scenario's files
# and network, and has its own processes and control groups.
# shellcheck shell=bash

# install_drop_in hold|in-process
install_drop_in() { nodegate-setup on "$1" >/dev/null; }

# unit_file NAME LINES...
unit_file() {
    mkdir -p "$(dirname "/etc/systemd/system/$1")"
    printf '%s\n' "${@:2}" >"/etc/systemd/system/$1"
}

# boot_systemd UNITS...: boots to multi-user.target, with only these units enabled.
boot_systemd() {
    rm -rf /etc/systemd/system/*.target.wants /usr/lib/systemd/system/*.target.wants
    mkdir /etc/systemd/system/sysinit.target.wants
    ln -s /usr/lib/systemd/system/systemd-journald.service /etc/systemd/system/sysinit.target.wants/
    systemctl --quiet --root=/ enable "$@"
    # Without one, systemd takes this for a first boot and enables everything.
    tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

    mkdir /run/cgroups
    mount -t cgroup2 cgroup2 /run/cgroups
    SYSTEMD_CGROUP=$(mktemp -d /run/cgroups/nodegate-lab.XXXXXX)
    trap remove_systemd EXIT
    start systemd bash -ec "echo \$\$ >$SYSTEMD_CGROUP/cgroup.procs
        exec unshare --mount --cgroup --pid --fork --kill-child --mount-proc bash -ec '
            umount /run/cgroups
            mount -t cgroup2 cgroup2 /sys/fs/cgroup
            mount --bind -o ro /proc/sys /proc/sys
            mount --rbind /run /run
            container=lab exec /lib/systemd/systemd --unit=multi-user.target'"
    eventually says 'ActiveState=active' in_systemd systemctl show basic.target
}

# The control groups are the host's, and the kernel would not remove them with the lab.
remove_systemd() {
    (($? == 0)) || in_systemd journalctl --no-pager --lines=60 >&2 || true
    halt systemd
    eventually grep -q 'populated 0' "$SYSTEMD_CGROUP/cgroup.events"
    find "$SYSTEMD_CGROUP" -depth -type d -delete
}

in_systemd() {
    # shellcheck disable=SC2154 # lab.sh declares it.
    nsenter --target "$(pgrep -P "${pids[systemd]}")" --mount --pid --root --wd "$@"
}

# unit_is NAME STATE
unit_is() { [[ $(in_systemd systemctl show --value --property=ActiveState "$1") == "$2" ]]; }

journal_has() { says "$1" in_systemd journalctl --no-pager; }
