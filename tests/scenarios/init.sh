# `nodegate init`: a configuration from a healthy node.
# shellcheck shell=bash

write_config() {
    without_slurmd
    expect 0 'The node is ready' as_documented docs/guide.md init
}

test_it_passes_on_its_node_survives_a_rename_and_misses_a_rail() {
    local rail
    for rail in {0..7}; do
        rdma_port "mlx5_$rail" ACTIVE
    done
    rdma_port spare0 DOWN
    write_config
    expect 0 $'\nports = 8\nmin_rate = 400\n.*# Left out: spare0/1 has no link' \
        cat /etc/nodegate/nodegate.toml
    mv /sys/class/infiniband/{mlx5_3,ibp59s0}
    attributes /sys/class/infiniband_verbs/uverbs-mlx5_3 ibdev=ibp59s0
    expect 0 '8 ports active' nodegate check
    rm -r /sys/class/infiniband/mlx5_5
    expect 1 '7 of 8 ports active' nodegate check
}

test_a_slow_port_cannot_stand_in_for_a_fast_one() {
    rdma_port fast0 ACTIVE
    rdma_port fast1 ACTIVE
    rdma_port slow0 ACTIVE
    echo another model >/sys/class/infiniband/slow0/board_id
    echo '100 Gb/sec (4X EDR)' >/sys/class/infiniband/slow0/ports/1/rate
    write_config
    cp /sys/class/infiniband/{slow0,fast1}/ports/1/rate
    expect 1 'waiting +infiniband-400 +1 of 2 ports active' nodegate check
    rdma_port fast1 ACTIVE
    rdma_port slow0 DOWN
    expect 1 'waiting +infiniband-100 +2 of 3 ports active' nodegate check
}

test_gpus_and_their_instances() {
    install_fake_nvml
    nvml count=2 mig=1 instances=2
    write_config
    expect 0 $'2 x NVIDIA A100.*\nvendor = "nvidia"\ncount = 2\n.*\nmig = "3g.20gb:4"' cat /etc/nodegate/nodegate.toml
    nvml instances.1=1
    expect 1 '3 of 4 3g.20gb MIG instances' nodegate check
    nvml count=1
    nvidia_on_pci 0000:ee:00.0
    expect 0 'Left out: the GPU at 0000:ee:00.0 does not answer' nodegate init
    expect 1 '1 of 2 GPUs' nodegate check
}

test_mounts_with_any_name() {
    printf '%s\n' 'nas:/a /my\040"data" fuse.faulty _netdev' 'nas:/b /old nfs nofail' >/etc/fstab
    fuse_mount data '/my "data"' answer
    write_config
    grep -q 'Left out: /old is in fstab' /etc/nodegate/nodegate.toml
    revive data '/my "data"'
    expect 1 '/my "data" is not mounted' nodegate check
}

test_a_dead_mount_is_listed_untouched() {
    echo 'nas:/a /dead fuse.faulty _netdev' >/etc/fstab
    fuse_mount dead /dead hang
    expect 0 'path = "/dead"' nodegate init
    not logged dead request
}

test_a_config_that_was_not_written_is_an_error() {
    expect 3 'cannot write the output: No space' bash -c 'nodegate init >/dev/full'
}
