# `make upgrade`: the debs of release 0.2 are upgraded to these, under a node that is held, drained or
# in service. Each case takes the way in, drop_in or plugin.
# shellcheck shell=bash

# shellcheck source=tests/scenarios/packages.sh
source /src/tests/scenarios/packages.sh

# boot_release_0_2 drop_in|plugin CONFIG_LINES...
boot_release_0_2() {
    without_other_nodegate
    expect 0 . dpkg --install /opt/release-0.2/nodegate{,-slurm}_*.deb
    case $1 in
    drop_in) expect 0 'The gate is on' nodegate-setup on ;;
    plugin)
        expect 0 'The gate is on' nodegate-setup on in-process
        mkdir /etc/head
        echo required /usr/lib/*/nodegate/spank_nodegate.so >/etc/head/plugstack.conf
        ;;
    *) fail "no way in is called $1" ;;
    esac
    printf '%s\n' watch_{interval,grace,settle}='1 # ours' "${@:2}" | tee config >/etc/nodegate/nodegate.toml
    start_cluster
    boot_with_slurmd
}

installed_version() { dpkg-query --show --showformat="\${Version}" nodegate; }

upgrade() {
    local before
    before=$(installed_version)
    expect 0 'Unpacking nodegate .* over' in_systemd dpkg --install /opt/packages/nodegate{,-slurm}_*.deb
    dpkg --compare-versions "$(installed_version)" gt "$before"
    cmp config /etc/nodegate/nodegate.toml
    expect 0 'The config is valid' nodegate validate
}

watch_is_the_installed_program() { in_systemd test "/proc/$(watch_pid)/exe" -ef /usr/bin/nodegate; }

is_kept_out() { node_has DRAIN && reason_is 'nodegate: rdma*' && job_is 1 PENDING; }

# The job would show a return, however short.
upgrade_keeps_the_drain() {
    eventually reason_is 'nodegate: rdma*'
    eventually is_registered
    eventually watch_is_the_installed_program
    submit true
    upgrade
    eventually watch_is_the_installed_program
    throughout 8 is_kept_out
    expect 1 rdma in_systemd nodegate status
    expect_json '.drained == 1' on_head nodegate fleet --json
    in_systemd systemctl restart slurmd
    throughout 5 is_kept_out
}

returns_to_service() {
    eventually job_is 1 COMPLETED
    eventually comment_is ''
    in_systemd systemctl restart slurmd
    # The controller's own ping would end a wrong NOT_RESPONDING only after 100 s.
    eventually node_is IDLE
    throughout 3 node_is IDLE
    runs_a_job
}

under_a_hold() {
    boot_release_0_2 "$1" 'timeout = "1h"' '[rdma]' '[file]' 'path = "/root/ready"' '[command]' 'run = "true"'
    eventually comment_is 'nodegate: rdma*'
    submit true
    upgrade
    expect 1 'slurmd is being held.*rdma' in_systemd nodegate status
    expect_json '.held == 1 and any(.groups[]; .check == "rdma")' on_head nodegate fleet --json

    # The old code goes on holding.
    rdma_port mlx5_0 ACTIVE
    eventually comment_is 'nodegate: file*'
    throughout 2 job_is 1 PENDING
    touch /root/ready
    eventually job_is 1 COMPLETED
    expect_json '.decision == "released"' nodegate status --json
    returns_to_service
}

under_a_drain_of_the_hold() {
    boot_release_0_2 "$1" 'timeout = 2' '[rdma]'
    upgrade_keeps_the_drain
    rdma_port mlx5_0 ACTIVE
    returns_to_service
}

# No config names the rails, so only what the old watch has stored says that there were two.
under_a_drain_of_the_watch() {
    rdma_port mlx5_0 ACTIVE
    rdma_port mlx5_1 ACTIVE
    boot_release_0_2 "$1" 'watch = "drain"'
    eventually node_is IDLE
    rdma_port mlx5_1 DOWN
    upgrade_keeps_the_drain
    rdma_port mlx5_1 ACTIVE
    returns_to_service
    rdma_port mlx5_0 DOWN
    eventually reason_is 'nodegate: rdma*'
}

is_in_service() { not node_has DRAIN && not node_has FAIL; }

fleet_warns_of() { expect_json "[.groups[].check] == $1 and .drained == 0" on_head nodegate fleet --json; }

# A port has lost its subnet manager since the boot. Release 0.2 let the node serve, and this one would not.
by_the_changelog() {
    rdma_port mlx5_0 ACTIVE
    rdma_port mlx5_1 ACTIVE
    boot_release_0_2 "$1"
    eventually node_is IDLE
    rdma_port mlx5_1 INIT
    long_job
    as_documented CHANGELOG.md before_upgrade
    in_systemd bash -euc "cd /opt/packages; $(fenced CHANGELOG.md upgrade)"
    [[ $(installed_version) == 0.3.0-* ]]
    eventually watch_is_the_installed_program
    eventually comment_is 'nodegate: rdma*'
    fleet_warns_of '["rdma"]'
    throughout 5 is_in_service

    printf '%s\n' '[rdma]' 'ports = 1' >>/etc/nodegate/nodegate.toml
    eventually comment_is ''
    as_documented CHANGELOG.md after_upgrade
    eventually watch_is '.policy == "drain"'
    throughout 5 is_in_service
    touch /tmp/finish
    eventually job_is 1 COMPLETED

    # Without the table's step, the node is now drained.
    { echo 'watch_trial = 0' && cat config; } >/etc/nodegate/nodegate.toml
    eventually reason_is 'nodegate: rdma*'
}
