# `make upgrade`: the first release's debs are upgraded to this one's, under a node that is held.
# shellcheck shell=bash

# shellcheck source=tests/scenarios/packages.sh
source /src/tests/scenarios/packages.sh

hold_with_the_first_release() {
    printf '%s\n' 'timeout = "1h" # ours' '[rdma]' '[file]' 'path = "/root/ready"' '[command]' 'run = "true"' |
        tee config >/etc/nodegate/nodegate.toml
    start_cluster
    submit true
    boot_with_slurmd
    eventually comment_is 'nodegate: rdma*'
    expect 0 '0\.1\.0' nodegate --version
}

upgrade_and_release() {
    expect 0 'Unpacking nodegate .* over \(0\.1\.0' in_systemd dpkg --install /opt/packages/nodegate{,-slurm}_*.deb
    not says '0\.1\.0' nodegate --version
    cmp config /etc/nodegate/nodegate.toml
    expect 0 'The config is valid' nodegate validate
    expect 1 'slurmd is being held.*rdma' in_systemd nodegate status
    expect_json '.held == 1 and (.groups | map(.check) | sort) == ["file", "rdma"]' on_head nodegate fleet --json

    # The old code goes on holding, and the new program refuses to be its worker.
    rdma_port mlx5_0 ACTIVE
    eventually comment_is 'nodegate: file*'
    throughout 2 job_is 1 PENDING
    touch /root/ready
    eventually job_is 1 COMPLETED
    eventually comment_is ''
    expect_json '.decision == "released"' nodegate status --json

    in_systemd systemctl restart slurmd
    runs_a_job
    echo "ok    an upgrade under a hold of the first release, with the $1"
}

install_the_first_release() {
    without_other_nodegate
    expect 0 . dpkg --install /opt/first-release/nodegate{,-slurm}_*.deb
}

with_drop_in() {
    install_the_first_release
    expect 0 'The gate is on' nodegate-setup on
    hold_with_the_first_release
    upgrade_and_release drop-in
}

with_plugin() {
    install_the_first_release
    expect 0 . nodegate-setup on in-process
    mkdir /etc/head
    echo required /usr/lib/*/nodegate/spank_nodegate.so >/etc/head/plugstack.conf
    hold_with_the_first_release
    upgrade_and_release 'SPANK plugin'
}
