# What a node must have, with no table to say so: by fstab, by its links, and by what has worked on it.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

MEMORY=/var/lib/nodegate/baseline.json

# boot_node: as the drop-in does. Only the times are shortened, and no file has a key.
boot_node() {
    start_gated_slurmd --set={timeout=4,guess_timeout=2,watch_{interval,grace,settle}=1}
    eventually logged slurmd 'slurmd started'
    start watch nodegate watch
}

# serves: it is in service, and runs a job.
serves() {
    eventually node_is IDLE
    expect 0 '^n1$' on_head srun --quiet hostname
}

# reboot_node [OPTIONS...]: by `scontrol reboot`, up to the start of the new boot.
reboot_node() {
    rm -f /tmp/rebooting
    on_head scontrol reboot "$@" n1
    eventually test -e /tmp/rebooting
    halt watch
    new_boot
}

# site [RESUME_TIMEOUT]
site() {
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    SLURM_CONF_LINES=$'RebootProgram=/usr/local/bin/reboot-node\nResumeTimeout='${1:-600}
    start_cluster
}

# cards COUNT
cards() {
    local rail
    for ((rail = 0; rail < $1; rail++)); do
        card "0000:1$rail:00.0" "mlx5_$rail"
        rdma_port "mlx5_$rail" ACTIVE
    done
}

# take_out NUMBER
take_out() { rm -r "/sys/class/infiniband/mlx5_$1" "$PCI/0000:1$1:00.0"; }

# loses_no_job REASON TEST CURE: twenty jobs are queued, and each fails unless TEST holds.
loses_no_job() {
    site
    submit --array=1-20 "$2"
    boot_node
    eventually reason_is "nodegate: $1"
    throughout 4 not says 'RUNNING|FAILED|COMPLETED' job_state 1
    expect 1 '' nodegate status
    eval "$3"
    PATIENCE=120 eventually says '^COMPLETED$' eval 'job_state 1 | sort -u'
    (($(job_state 1 | wc -l) == 20))
}

test_a_share_that_does_not_come_loses_no_job() {
    echo 'a:/h /home nfs defaults' >/etc/fstab
    loses_no_job 'mount:/home: /home is not mounted*' 'mountpoint -q /home' 'fuse_mount home /home answer'
}

test_a_subnet_manager_that_does_not_come_loses_no_job() {
    cards 8
    for rail in {0..7}; do rdma_port "mlx5_$rail" INIT; done
    loses_no_job 'rdma: 0 of 8 ports active*' 'grep -q ACTIVE /sys/class/infiniband/mlx5_7/ports/1/state' \
        'for rail in {0..7}; do rdma_port "mlx5_$rail" ACTIVE; done'
}

test_a_link_that_goes_again_does_not_let_the_node_in() {
    rdma_port mlx5_0 INIT
    site
    boot_node
    eventually node_has DRAIN
    rdma_port mlx5_0 DOWN
    eventually says 'has no link' nodegate status
    throughout 4 node_has DRAIN
}

test_an_uncabled_second_card_and_a_retired_server_keep_no_node_out() {
    cards 2
    rdma_port mlx5_1 DOWN
    echo 'retired:/x /old nfs nofail' >/etc/fstab
    site
    boot_node
    serves
    eventually says '1 warned of.*mount:/old: 1 warned of' on_head nodegate fleet
    throughout 3 node_is IDLE
    expect 0 'The node is ready' nodegate status
    sed -i s/^/#/ /etc/fstab
    eventually comment_is ''
}

test_fstab_types_count_unless_they_are_known_to_be_local() {
    printf '%s\n' 'bucket /gcs gcsfuse rw' 'bucket /s3 fuse.s3fs rw' 'none /ceph fuse.ceph rw' 'redis /jfs juicefs rw' \
        'UUID=1 /data xfs defaults' 'none /dev/hugepages hugetlbfs rw' >/etc/fstab
    expect_json '[.checks[] | select(.required).name] == ["mount:/gcs", "mount:/s3", "mount:/ceph", "mount:/jfs"]' \
        nodegate wait --only mount --set guess_timeout=0 --timeout 1 --json
}

test_the_65th_mount_is_required_too() {
    local number
    for number in {1..65}; do
        echo "a:/$number /mnt/$number nfs defaults" >>/etc/fstab
        mkdir "/mnt/$number"
        ((number == 65)) || mount -t tmpfs tmpfs "/mnt/$number"
    done
    expect 1 'in fstab, and not mounted: /mnt/65' nodegate check --only mount
    mount -t tmpfs tmpfs /mnt/65
    expect 0 '' nodegate check --only mount
}

test_a_share_that_refuses_root_and_a_port_that_is_only_seen_keep_no_node_out() {
    echo 'a:/h /home nfs sec=krb5' >/etc/fstab
    fuse_mount home /home denied
    rdma_port mlx5_0 ACTIVE
    rm -r /dev/infiniband
    site
    boot_node
    serves
    eventually says 'mount:/home: 1 warned of.*rdma: 1 warned of' on_head nodegate fleet
}

test_a_hung_mount_that_is_replaced_returns_the_node() {
    echo 'a:/h /home nfs defaults' >/etc/fstab
    fuse_mount old /home answer
    watched_rails drain
    kill -USR1 "${pids[old]}"
    eventually reason_is 'nodegate: mount:/home: /home is hung*'
    umount --lazy --no-canonicalize /home
    fuse_mount new /home answer
    eventually node_is IDLE
    (($(stuck_processes) == 1))
}

test_a_guess_is_waited_for_once_and_then_shows_in_fleet() {
    echo 'gpfs0 /gpfs gpfs rw,dev=gpfs0,noauto' >/etc/fstab
    site
    boot_node
    logged slurmd 'no longer waited for, since it was only a guess'
    eventually says 'mount:/gpfs: 1 warned of' on_head nodegate fleet
    reboot_node
    start hold nodegate hold --set={guess_,}timeout=1h
    expect_end hold 0

    # Once it has worked, it is required.
    start_slurmd
    fuse_mount gpfs /gpfs answer
    start watch nodegate watch
    eventually jq -e '.content == {"mount:/gpfs": ["/gpfs"], "slurmd:NodeAddr": ["192.0.2.11"]}' $MEMORY
    eventually node_is IDLE
    halt watch
    new_boot
    revive gpfs /gpfs
    expect 1 'timed out.*/gpfs is not mounted' nodegate wait --set guess_timeout=0 --timeout 1
}

# stays_out_after_a_reboot FAULT REBOOT...: a node with eight rails is drained for the last.
stays_out_after_a_reboot() {
    cards 8
    site "${RESUME_TIMEOUT:-600}"
    start_gated_slurmd --set=watch_{grace,settle}=1
    start watch nodegate watch
    serves
    eval "$1"
    eventually reason_is 'nodegate: rdma: 7 of 8 ports active*'
    submit true
    "${@:2}"
    boot_node
    eventually node_is '(IDLE|DOWN)\+DRAIN'
    eventually reason_is 'nodegate: rdma: 7 of 8 ports active*'
    throughout 4 job_is 2 PENDING
    expect 1 '7 of 8 ports' "${ON_NODE[@]}" nodegate check --only rdma
    [[ -e /sys/class/infiniband/mlx5_7 ]] || card 0000:17:00.0 mlx5_7
    rdma_port mlx5_7 ACTIVE
    eventually job_is 2 COMPLETED
}

reboot_without_a_disk() {
    reboot_node "$@"
    mount -t tmpfs -o ro tmpfs /var/lib/nodegate
}

test_a_reboot_hides_no_dead_rail() {
    RESUME_TIMEOUT=15 stays_out_after_a_reboot 'rdma_port mlx5_7 DOWN' reboot_node
}

test_a_node_without_a_disk_keeps_its_drain() {
    RESUME_TIMEOUT=15 stays_out_after_a_reboot 'take_out 7' reboot_without_a_disk
}

test_also_across_a_reboot_that_would_resume_it() {
    RESUME_TIMEOUT=15 stays_out_after_a_reboot 'rdma_port mlx5_7 DOWN' reboot_without_a_disk ASAP
}

test_a_card_that_is_gone_after_a_boot_keeps_the_node_out_until_it_is_released() {
    cards 2
    site 15
    boot_node
    serves
    reboot_node
    take_out 1
    boot_node
    eventually reason_is 'nodegate: rdma: 1 of 2 ports active*'
    on_head nodegate release n1
    serves
    eventually comment_is ''
    eventually jq -e '.content["rdma:infiniband"] == ["mlx5_0/1"]' $MEMORY

    reboot_node
    boot_node
    logged slurmd 'releasing slurmd; ready'
    serves
    rdma_port mlx5_0 DOWN
    eventually reason_is 'nodegate: rdma: 0 of 1 port active*'
}

test_so_does_the_only_card() {
    cards 1
    site 15
    boot_node
    serves
    reboot_node
    take_out 0
    boot_node
    eventually reason_is 'nodegate: rdma: 0 of 1 port active*'
    on_head nodegate release n1
    serves
    eventually comment_is ''
    reboot_node
    boot_node
    logged slurmd 'releasing slurmd; ready'
}

# after_a_larger_machine CHANGE WARNING: the node has the files of one with eight rails and a share.
after_a_larger_machine() {
    cards 8
    echo 'a:/s /scratch nfs nofail' >/etc/fstab
    fuse_mount scratch /scratch answer
    site
    boot_node
    eventually jq -e '.content | length == 3' $MEMORY
    expect 0 '^600$' stat -c %a $MEMORY
    serves
    reboot_node
    revive scratch /scratch
    for rail in {1..7}; do take_out "$rail"; done
    eval "$1"
    boot_node
    logged slurmd "warning: passing over $MEMORY: $2"
    logged slurmd 'releasing slurmd; ready'
    serves
    expect 0 "passing over $MEMORY" "${ON_NODE[@]}" nodegate status
    jq -e '.content["rdma:infiniband"] == ["mlx5_0/1"]' $MEMORY
}

test_the_image_of_a_larger_machine_keeps_no_node_out() {
    attributes /sys/class/dmi/id product_uuid=1111
    after_a_larger_machine 'attributes /sys/class/dmi/id product_uuid=2222' 'it is from another machine'
}

test_nor_does_a_damaged_file() { after_a_larger_machine 'truncate --size=40 $MEMORY' 'it is damaged'; }

test_what_is_remembered_is_written_seldom() {
    watched_rails drain
    local written
    written=$(stat -c '%i %y' $MEMORY)
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
    halt watch
    new_boot
    start hold nodegate hold
    expect_end hold 0
    [[ $(stat -c '%i %y' $MEMORY) == "$written" ]]
}

test_a_line_that_is_taken_out_of_fstab_is_not_expected_after_a_reboot() {
    echo 'a:/h /home nfs defaults' >/etc/fstab
    fuse_mount home /home answer
    nodegate hold --only mount
    new_boot
    revive home /home
    echo '# No share is left.' >/etc/fstab
    expect 0 'releasing slurmd; ready' nodegate hold --only mount --timeout 1h
    jq -e '.content["mount:/home"] == []' $MEMORY
}

test_a_container_that_restarts_is_held_although_its_run_survives() {
    local container=(unshare --pid --fork --mount-proc bash -c)
    expect 0 'releasing slurmd.*not holding' "${container[@]}" 'nodegate hold --only rdma && nodegate hold; true'
    sleep 0.1
    test -e /run/nodegate/released
    expect 1 'slurmd must not start' "${container[@]}" \
        'nodegate hold --only rdma --set rdma.ports=1 --set on_timeout=fail --timeout 0 || exit'
}
