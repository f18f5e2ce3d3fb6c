# A node that goes bad after its boot, under watch = "drain" and "report".
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

test_with_no_config_a_lost_rail_drains_the_node() {
    rails
    start_cluster
    boot_and_watch
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma: 1 of 2 ports active*'
}

test_a_site_that_proceeds_is_only_told() {
    printf '%s\n' 'on_timeout = "proceed"' 'watch_grace = 1' >"$CONFIG"
    rails
    start_cluster
    boot_and_watch
    rdma_port mlx5_1 DOWN
    eventually says 'rdma: 1 warned of' on_head nodegate fleet
    throughout 2 node_is IDLE
}

test_with_boot_the_watch_ends_and_a_lost_rail_goes_unnoticed() {
    watch_config boot
    rails
    start_cluster
    start_gated_slurmd
    expect 0 'the node is in service' nodegate watch
    rdma_port mlx5_1 DOWN
    expect 0 '^n1$' on_head srun --quiet hostname
    expect_json '.state == "ready" and .watch == null' nodegate status --json
}

test_a_rail_that_was_up_is_expected() {
    watched_rails drain
    drains_and_returns 'rdma: 1 of 2 ports active; mlx5_1/1 has no link (is the cable in, and the switch up?) ?expects rdma:infiniband=2]' \
        'rdma_port mlx5_1 DOWN' 'rdma_port mlx5_1 ACTIVE'
    expect 0 'The node is ready.*Recent changes:.*rdma waiting.*drained the node.*rdma ready.*returned the node' \
        nodegate status
    promtool check metrics </run/nodegate/nodegate.prom

    rdma_port mlx5_2 ACTIVE
    eventually says '3 ports active' nodegate status
    rm -r /sys/class/infiniband/mlx5_2
    eventually reason_is 'nodegate: rdma: 2 of 3 ports active*'
    expect 1 'NOT ready' nodegate status
    eventually grep -x 'nodegate_relapses_total 1' /run/nodegate/nodegate.prom
}

test_a_rail_that_is_lost_before_the_watch_begins() {
    watch_config drain
    rails
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
    rdma_port mlx5_0 INIT
    start watch nodegate watch
    eventually reason_is 'nodegate: rdma: 1 of 2 ports active*'
}

test_a_lost_gpu() {
    watched_gpus
    drains_and_returns 'gpu: 1 of 2 *' 'nvml count=1' 'nvml count=2'
}

test_an_edit_of_slurms_files_drains_nothing_and_hides_nothing() {
    watched_gpus
    echo 'Name=gpu File=/dev/nvidia[0-7]' >/etc/slurm/gres.conf
    sed -i s/gpu:2/gpu:8/ /etc/slurm/slurm.conf
    throughout 3 is_at_rest
    echo 'Nmae=gpu [' >/etc/slurm/gres.conf
    stop watch
    start watch nodegate watch
    throughout 4 node_is IDLE
    nvml count=1
    rm /dev/nvidia1
    eventually reason_is 'nodegate: gres, gpu: 1 of 2 device files*/dev/nvidia1*gpu: 1 of 2*'
}

test_a_gpu_that_the_site_gives_up_is_no_longer_expected() {
    watched_gpus
    nvml count=1
    rm /dev/nvidia1
    eventually node_has DRAIN
    echo 'Name=gpu File=/dev/nvidia0' >/etc/slurm/gres.conf
    sed -i s/gpu:2/gpu:1/ /etc/slurm/slurm.conf
    eventually node_is IDLE
}

test_a_mount_that_hangs() {
    watch_config drain '[mount]' 'path = "/scratch"' 'timeout = 1'
    fuse_mount server /scratch answer
    start_cluster
    boot_and_watch
    drains_and_returns 'mount: /scratch is hung*' 'kill -STOP "${pids[server]}"' 'kill -CONT "${pids[server]}"'
}

test_of_fstabs_mounts_only_those_that_have_worked_are_expected() {
    watch_config drain 'guess_timeout = 1'
    printf '%s\n' 'a:/h /home nfs defaults' 'old /old gpfs noauto' 'a:/s /scratch nfs nofail' >/etc/fstab
    fuse_mount home /home answer
    fuse_mount scratch /scratch answer
    start_cluster
    boot_and_watch
    throughout 3 is_at_rest
    expect 0 '\(optional\) /old is not mounted' nodegate status
    umount /scratch
    eventually reason_is 'nodegate: mount:/scratch: /scratch is not mounted*'
    sed -i /scratch/d /etc/fstab
    eventually node_is IDLE
    umount /home
    eventually reason_is 'nodegate: mount:/home: /home is not mounted*'
}

test_a_blip_makes_no_call_and_nor_does_a_check_that_is_left_to_the_boot() {
    touch /run/provisioned
    GRACE=3600 watched_rails drain '[file]' 'path = "/run/provisioned"' 'watch = false'
    local before
    before=$(calls_to_the_controller)
    rm /run/provisioned
    rdma_port mlx5_1 DOWN
    eventually grep -x 'nodegate_ready 0' /run/nodegate/nodegate.prom
    rdma_port mlx5_1 ACTIVE
    eventually grep -x 'nodegate_ready 1' /run/nodegate/nodegate.prom
    throughout 3 is_at_rest
    expect 0 "^$before$" calls_to_the_controller
}

test_report_keeps_the_comment_true_and_the_node_in_service() {
    watched_rails report
    on_head scontrol update NodeName=n1 Comment='rack 4'
    rdma_port mlx5_1 DOWN
    eventually comment_is 'nodegate: rdma: 1 of 2 ports active* | rack 4'
    expect 0 '^n1$' on_head srun --quiet hostname
    rdma_port mlx5_1 ACTIVE
    eventually comment_is 'rack 4'
}

# comes_and_goes_under COMMAND...: which stays true, with our cause in the comment meanwhile.
comes_and_goes_under() {
    rdma_port mlx5_1 DOWN
    eventually comment_is 'nodegate: rdma*'
    "$@"
    rdma_port mlx5_1 ACTIVE
    eventually comment_is ''
    throughout 1 "$@"
}

test_an_operators_drain_stays_and_so_does_nhcs() {
    watched_rails drain
    on_head scontrol update NodeName=n1 State=DRAIN Reason='NHC: check_hw_mcelog'
    comes_and_goes_under says 'IDLE\+DRAIN.*Reason=NHC: check_hw_mcelog' on_head scontrol show node n1
    rdma_port mlx5_1 DOWN
    eventually comment_is 'nodegate: rdma*'
    on_head scontrol update NodeName=n1 State=RESUME
    eventually reason_is 'nodegate: rdma*'
}

test_a_pending_reboot_stays() {
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    SLURM_CONF_LINES=RebootProgram=/usr/local/bin/reboot-node
    watched_rails drain
    long_job
    on_head scontrol reboot ASAP reason=firmware n1
    comes_and_goes_under says 'DRAIN\+REBOOT_REQUESTED.*Reason=firmware' on_head scontrol show node n1
    touch /tmp/finish
    eventually test -e /tmp/rebooting
}

test_a_reservation_stays() {
    watched_rails drain
    on_head scontrol create reservation Reservation=fans StartTime=now Duration=60 Nodes=n1 Users=root Flags=MAINT
    eventually node_has MAINTENANCE
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    rdma_port mlx5_1 ACTIVE
    eventually node_is 'IDLE.MAINTENANCE.RESERVED'
    expect 0 'Nodes=n1 .*State=ACTIVE' on_head scontrol show reservation fans
}

test_a_cloud_node_that_is_to_power_down_is_not_drained() {
    watch_config drain
    rails
    cloud_cluster 60
    on_head scontrol update NodeName=n1 State=POWER_UP
    eventually test -e /tmp/power
    new_boot
    start_gated_slurmd
    start watch nodegate watch
    long_job
    on_head scontrol update NodeName=n1 State=POWER_DOWN
    rdma_port mlx5_1 DOWN
    eventually comment_is 'nodegate: rdma*'
    touch /tmp/finish
    eventually not test -e /tmp/power
    throughout 2 not node_has DRAIN
}

test_a_typo_leaves_the_last_good_config_in_force_even_across_a_restart() {
    watched_rails drain
    echo '[rdmma]' >>"$CONFIG"
    eventually says 'warning: .*rdmma.*last good configuration' nodegate status
    eventually comment_is 'nodegate: config: * (only a warning)'
    eventually is_at_rest
    throughout 2 is_at_rest
    halt watch
    start watch nodegate watch
    eventually logged watch 'last good configuration'
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN

    watch_config drain '[rdma]' 'ports = 1'
    eventually node_is IDLE
    watch_config boot
    expect_end watch 0
    expect_json '.watch == null' nodegate status --json
}

test_an_outage_of_the_controller_drains_nothing_and_only_delays_a_drain() {
    watched_rails drain
    stop slurmctld
    throughout 3 is_at_rest
    grep -x 'nodegate_ready 1' /run/nodegate/nodegate.prom
    rdma_port mlx5_1 DOWN
    eventually logged watch 'cannot reach the controller'
    start_slurmctld
    eventually reason_is 'nodegate: rdma*'
    restart_controller
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
}

test_a_second_watch_waits_for_the_first() {
    watched_rails drain
    start second nodegate watch
    eventually logged second 'waiting for another watch'
    stop watch
    rdma_port mlx5_1 DOWN
    eventually logged second 'drained the node'
}

test_a_watch_goes_on_when_its_program_is_replaced() {
    watch_config drain '[command]' 'run = ["test", "!", "-e", "/tmp/broken"]'
    start_cluster
    start_slurmd
    cp /opt/nodegate/bin/nodegate /usr/local/bin/watcher
    start watch /usr/local/bin/watcher watch
    eventually test -e /run/nodegate/status.json
    script /usr/local/bin/newer 'touch /tmp/ran-newer'
    mv /usr/local/bin/{newer,watcher}
    drains_and_returns 'command: test exited with 1' 'touch /tmp/broken' 'rm /tmp/broken'
    not test -e /tmp/ran-newer
}

test_the_health_check_does_the_same_with_no_daemon() {
    script /srv/nhc 'touch /tmp/nhc-ran'
    watch_config drain 'health_program = ["/srv/nhc"]'
    SLURM_CONF_LINES=$'HealthCheckProgram=/opt/nodegate/bin/nodegate-health\nHealthCheckInterval=1'
    rails
    start_cluster
    start_slurmd
    eventually test -e /tmp/nhc-ran -a -e /run/nodegate/status.json
    eventually is_at_rest
    drains_and_returns 'rdma: 1 of 2 ports active*' 'rdma_port mlx5_1 DOWN' 'rdma_port mlx5_1 ACTIVE'
    eventually is_at_rest
    local before
    before=$(calls_to_the_controller)
    rm /tmp/nhc-ran
    sleep 3
    eventually test -e /tmp/nhc-ran
    expect 0 "^$before$" calls_to_the_controller
}

test_a_health_check_by_hand_and_beside_a_watch() {
    GRACE=0 SETTLE=0 watched_rails drain
    expect 0 '^$' nodegate-health
    stop watch
    rdma_port mlx5_1 DOWN
    echo 'oops' >>"$CONFIG"
    expect 2 'drained the node.*oops' nodegate-health
    node_has DRAIN
    sed -i /oops/d "$CONFIG"
    expect 1 'waiting +rdma +1 of 2' nodegate-health
    rdma_port mlx5_1 ACTIVE
    expect 0 'returned the node to service' nodegate-health
    not node_has DRAIN
}

test_a_file_that_is_being_written_or_has_a_wrong_path_changes_nothing() {
    watched_gpus
    cp "$CONFIG" good
    : >"$CONFIG"
    eventually logged watch 'has become empty'
    { echo 'slurmd_path = "/opt/slrum/sbin/slurmd"' && cat good; } >"$CONFIG"
    eventually logged watch 'the configuration has changed'
    throughout 3 node_is IDLE
    nvml count=1
    eventually reason_is 'nodegate: gpu: 1 of 2*'
}

test_a_hold_later_in_the_boot_does_not_forget_a_lost_rail() {
    watch_config drain
    rails
    start_cluster
    start_slurmd
    start watch nodegate watch
    eventually says '2 ports active' nodegate status
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    stop watch
    stop slurmd
    start_gated_slurmd
    eventually logged slurmd 'releasing slurmd'
    start watch nodegate watch
    eventually watch_is .is_drained
    throughout 2 node_has DRAIN
}

test_health_checks_lift_their_drain_after_the_key_is_taken_out() {
    GRACE=0 SETTLE=3600 watched_rails drain
    stop watch
    rdma_port mlx5_1 DOWN
    expect 1 'drained the node' nodegate-health
    echo 'watch = "boot"' >"$CONFIG"
    expect 1 '1 of 2 ports' nodegate-health
    node_has DRAIN
    rdma_port mlx5_1 ACTIVE
    eventually says 'no health_program is set' nodegate-health
    not node_has DRAIN
    expect_json '.watch == null' nodegate status --json
}

test_a_check_that_hangs_from_the_first_health_check_on() {
    GRACE=0 watch_config drain 'health_timeout = 8' '[command]' 'run = ["sleep", "1000"]'
    start_cluster
    start_slurmd
    eventually node_is IDLE
    expect 1 'drained the node: command: sleep hung' nodegate-health
}
