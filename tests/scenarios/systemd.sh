# Debian's slurmd.service under real systemd.
# shellcheck shell=bash

# Type=notify is how Slurm ships it from 23.11. Before, only ExecStartPre counts as starting.
impatient_slurmd() {
    unit_file slurmd.service.d/impatient.conf '[Service]' TimeoutStartSec=4
    boot_systemd slurmd.service
}

outlasts_the_start_timeout() {
    eventually says "Status: \"nodegate: $1" in_systemd systemctl status slurmd
    throughout 6 not unit_is slurmd failed
    is_unregistered
}

full_test_a_plain_wait_before_slurmd_is_killed() {
    start_cluster
    copy_config_to_node
    unit_file slurmd.service.d/wait.conf '[Service]' 'ExecStartPre=/bin/sleep 30'
    impatient_slurmd
    eventually unit_is slurmd failed
}

test_a_hold_through_the_drop_in_is_not_killed() {
    start_cluster
    echo '[rdma]' >/etc/nodegate/nodegate.toml
    install_drop_in hold
    impatient_slurmd
    outlasts_the_start_timeout 'rdma: 0 of 1 port active'
    rdma_port mlx5_0 ACTIVE
    expect 0 '^n1$' on_head srun --quiet hostname
    eventually unit_is slurmd active
    not says Status: in_systemd systemctl status slurmd
    eventually journal_has 'the node is in service'
}

test_a_hold_through_spank_is_not_killed_and_survives_starting_over() {
    plugstack optional
    gpu_cluster gpu:1
    start_cluster
    copy_config_to_node
    install_drop_in in-process
    impatient_slurmd
    outlasts_the_start_timeout 'gres: '
    devices /dev/gpu0
    echo 'Name=gpu File=/dev/gpu0' >/etc/slurm/gres.conf
    eventually node_is IDLE
    journal_has 'starting slurmd over'
    eventually unit_is slurmd active
    in_systemd systemctl reload slurmd
    expect 0 '^0$' on_head srun --quiet --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES
}

test_provisioning_after_multi_user_target_runs_and_cures_the_node() {
    start_cluster
    printf '[file]\npath = "/run/provisioned"\n' >/etc/nodegate/nodegate.toml
    unit_file provision.service '[Unit]' After=multi-user.target '[Service]' Type=oneshot \
        'ExecStart=/bin/sleep 2' 'ExecStart=/bin/touch /run/provisioned' '[Install]' WantedBy=multi-user.target
    install_drop_in hold
    boot_systemd slurmd.service provision.service
    eventually node_is IDLE
    journal_has 'file waiting'
}

test_the_recovery_unit_returns_a_drained_node_and_a_held_slurmd_stops() {
    start_cluster
    printf 'timeout = "1h"\n[rdma]\n' >/etc/nodegate/nodegate.toml
    install_drop_in hold
    boot_systemd slurmd.service
    eventually comment_is 'nodegate: rdma*'
    in_systemd systemctl stop slurmd
    sed -i s/1h/1s/ /etc/nodegate/nodegate.toml
    in_systemd systemctl start slurmd
    eventually node_is 'IDLE\+DRAIN'
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    eventually is_at_rest
}

test_a_mount_can_be_ordered_after_the_fabric_with_no_cycle() {
    start_cluster
    printf '[rdma]\n[mount]\npath = "/scratch"\n' >/etc/nodegate/nodegate.toml
    echo 'tmpfs /scratch tmpfs _netdev,x-systemd.after=nodegate-fabric.service' >/etc/fstab
    install_drop_in hold
    boot_systemd slurmd.service remote-fs.target nodegate-fabric.service
    eventually unit_is nodegate-fabric activating
    throughout 2 unit_is scratch.mount inactive
    rdma_port mlx5_0 ACTIVE
    eventually node_is IDLE
    unit_is scratch.mount active
    not journal_has 'ordering cycle'
}
