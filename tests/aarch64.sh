# `make aarch64`: the arm64 debs on Debian's arm64 Slurm. Every program of the lab is one for aarch64.
# shellcheck shell=bash

install_debs() {
    expect 0 '^aarch64$' uname -m
    expect 0 'Setting up nodegate-slurm' dpkg --install /opt/packages/nodegate{,-slurm}_*_arm64.deb
}

# held_until_it_is_ready START_FUNCTION: the command runs in the worker, and the fabric is read directly.
held_until_it_is_ready() {
    printf '%s\n' '[rdma]' '[command]' 'run = "test -e /root/ready"' >/etc/nodegate/nodegate.toml
    # A user namespace may not make devices.
    install -D /dev/null /dev/infiniband/uverbs-mlx5_0
    mount --bind /dev/null /dev/infiniband/uverbs-mlx5_0
    rdma_port mlx5_0 INIT
    start_cluster
    submit 'uname -m'
    "$1"
    eventually comment_is 'nodegate: rdma*'
    rdma_port mlx5_0 ACTIVE
    eventually comment_is 'nodegate: command*'
    expect 0 . pgrep -x nodegate-worker
    throughout 1 is_unregistered
    job_is 1 PENDING
    touch /root/ready
    eventually job_is 1 COMPLETED
    expect 0 '^aarch64$' cat /var/log/lab/job-1
    expect_json '.decision == "released"' nodegate status --json
    # An emulated hold may be too slow to take its comment back, which it then leaves to the watch.
    start watch nodegate watch
    eventually comment_is ''
}

by_the_command() {
    install_debs
    held_until_it_is_ready start_gated_slurmd
}

by_the_plugin() {
    install_debs
    mkdir /etc/head
    echo 'required /usr/lib/aarch64-linux-gnu/nodegate/spank_nodegate.so' >/etc/head/plugstack.conf
    held_until_it_is_ready start_slurmd
}
