# A fault that has been seen is kept, and every command agrees on it.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

stays_drained() { throughout "${1:-4}" node_has DRAIN; }

lose_a_rail() {
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma: 1 of 2 ports active*'
}

returns_with_the_rail() {
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
}

test_a_gpu_that_is_lost_before_the_watch_begins() {
    watch_config drain
    cluster_with_two_gpus
    start_slurmd
    eventually node_is IDLE
    nvml count=1
    start watch nodegate watch
    eventually reason_is 'nodegate: gpu: 1 of 2*'
}

test_health_checks_keep_a_lost_gpu_out_after_a_reboot() {
    GRACE=0 watch_config drain
    # Or Slurm 22.05 would keep the node out for the reboot itself.
    SLURM_CONF_LINES=ReturnToService=2
    cluster_with_two_gpus
    start_slurmd
    eventually node_is IDLE
    eventually says 'ready +gpu' nodegate-health
    nvml count=1
    eventually says 'drained the node' nodegate-health
    unplanned_boot
    start_slurmd
    eventually says 'gpu +1 of 2' "${ON_NODE[@]}" nodegate-health
    throughout 1 says 'gpu +1 of 2' "${ON_NODE[@]}" nodegate-health
    node_has DRAIN
    nvml count=2
    eventually says 'returned the node' "${ON_NODE[@]}" nodegate-health
}

# all_agree PATTERN: on a node that the watch has drained.
all_agree() {
    expect 1 "$1" nodegate check
    expect 1 "$1" nodegate wait --timeout 1
    expect 1 "timed out: .*$1" nodegate recover --timeout 3
    expect 1 "NOT ready.*$1" nodegate status
    expect 0 "1 drained.*$1" on_head nodegate fleet
    grep -x 'nodegate_ready 0' /run/nodegate/nodegate.prom
    node_has DRAIN
}

test_check_and_recover_agree_with_the_watch_on_a_rail() {
    watched_rails drain
    lose_a_rail
    all_agree '1 of 2 ports'
    stop watch
    all_agree '1 of 2 ports'
    rdma_port mlx5_1 ACTIVE
    expect 0 '' nodegate check
    expect 0 'returned the node' nodegate recover
}

test_check_and_recover_agree_with_the_watch_on_fstabs_mounts() {
    watch_config drain 'guess_timeout = 1'
    printf '%s\n' 'old /old gpfs noauto' 'a:/s /scratch nfs nofail' >/etc/fstab
    fuse_mount scratch /scratch answer
    start_cluster
    boot_and_watch
    eventually says 'ready +mount:/scratch' nodegate status
    expect 0 '/old is not mounted' nodegate check
    umount /scratch
    eventually node_has DRAIN
    all_agree '/scratch is not mounted'
}

test_a_config_that_is_away_ends_no_fault_and_no_watch() {
    watched_rails drain
    lose_a_rail
    mv /etc/nodegate /etc/away
    eventually logged watch 'has gone.*last good configuration'
    expect 2 'nodegate.toml: the file has gone' nodegate check
    expect 2 'nodegate.toml: the file has gone' nodegate validate
    stays_drained
    halt watch
    start watch nodegate watch
    stays_drained
    mv /etc/away /etc/nodegate
    returns_with_the_rail
    is_running watch
}

test_a_new_host_name_and_an_edit_do_not_drop_a_check_for_this_node() {
    touch /tmp/marker
    watched_rails drain '[file]' 'path = "/tmp/marker"' 'nodes = "n1"'
    rm /tmp/marker
    eventually node_has DRAIN
    hostname dhcp-17
    echo '# A comment.' >>"$CONFIG"
    eventually logged watch 'the configuration has changed'
    stays_drained
    halt watch
    start watch nodegate watch
    stays_drained
    expect 1 'cannot find /tmp/marker' nodegate check --only file
    touch /tmp/marker
    eventually node_is IDLE
}

drained_by_a_program() {
    build ffi-tests/command.c
    watch_config drain
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
    LICENCES=/tmp/licences start program ./command watch -1
    eventually reason_is 'nodegate: licences: there are none*'
    stop program
}

test_a_custom_checks_fault_stays_until_that_check_passes() {
    drained_by_a_program
    throughout 1 says 'licences +there are none' nodegate-health
    start watch nodegate watch
    stays_drained
    all_agree 'there are none'
    stop watch
    touch /tmp/licences
    LICENCES=/tmp/licences start program ./command watch -1
    eventually node_is IDLE
}

# views_say STATUS: of `check` and of `status`.
views_say() {
    expect "$1" . nodegate check
    expect "$1" . nodegate status
    grep -x "nodegate_ready $((1 - $1))" /run/nodegate/nodegate.prom
}

test_a_released_custom_check_shows_in_every_view() {
    drained_by_a_program
    start watch nodegate watch
    sleep 2
    on_head nodegate release n1
    eventually node_is IDLE
    views_say 1
}

FOR_OTHERS=('[[rdma]]' 'nodes = "other[1-4]"')

test_a_table_for_other_nodes_hides_no_fault_from_health_checks() {
    watch_config drain "${FOR_OTHERS[@]}"
    rails
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
    rdma_port mlx5_1 DOWN
    eventually says 'drained the node' nodegate-health
}

test_a_table_for_other_nodes_loses_no_release() {
    watched_rails drain "${FOR_OTHERS[@]}"
    lose_a_rail
    on_head nodegate release n1
    eventually node_is IDLE
    echo '# a comment' >>"$CONFIG"
    eventually logged watch 'the configuration has changed'
    throughout 4 node_is IDLE
}

BOOT_ONLY=('[file]' 'path = "/tmp/marker"' 'watch = false')

test_a_fault_that_a_second_hold_finds_keeps_a_drained_node_out() {
    touch /tmp/marker
    watch_config drain 'timeout = 2' "${BOOT_ONLY[@]}"
    rails
    start_cluster
    start_slurmd
    eventually node_is IDLE
    start watch nodegate watch
    eventually watch_is '.is_record_clear'
    eventually says '2 ports' nodegate status
    lose_a_rail
    rm /tmp/marker
    halt slurmd
    halt watch
    start_gated_slurmd
    eventually says 'drained' jq .decision /run/nodegate/status.json
    rdma_port mlx5_1 ACTIVE
    start watch nodegate watch
    stays_drained 5
    views_say 1
    touch /tmp/marker
    eventually node_is IDLE
}

test_a_boot_check_that_was_let_through_shows_until_it_passes_and_drains_nothing() {
    watch_config drain 'timeout = 1' 'on_timeout = "proceed"' "${BOOT_ONLY[@]}"
    start_cluster
    boot_and_watch
    throughout 3 node_is IDLE
    views_say 1
    touch /tmp/marker
    eventually nodegate status
    eventually not says /tmp/marker jq .checks /run/nodegate/status.json
    rm /tmp/marker
    throughout 3 node_is IDLE
}

test_a_hold_whose_config_is_away_forgets_no_fault() {
    watch_config drain 'timeout = 1' 'on_timeout = "fail"' '[file]' 'path = "/tmp/marker"'
    start_cluster
    expect 1 /tmp/marker nodegate hold
    mv /etc/nodegate /etc/away
    expect 1 'the file has gone.*/tmp/marker' nodegate hold
    mkdir /etc/nodegate
    echo '# none' >"$CONFIG"
    expect 0 'releasing slurmd' nodegate hold
}

watched_mounts() {
    watch_config drain
    printf '%s\n' 'a:/h /home nfs defaults' 'a:/s /scratch nfs defaults' >/etc/fstab
    fuse_mount home /home answer
    fuse_mount scratch /scratch answer
    start_cluster
    boot_and_watch
    umount /scratch
    eventually node_has DRAIN
}

test_an_fstab_that_cannot_be_read_lets_no_dead_mount_pass() {
    watched_mounts
    mv /etc/fstab /etc/fstab.away
    mkdir /etc/fstab
    stays_drained
    halt watch
    start watch nodegate watch
    eventually says 'warning: mount:/scratch: .*cannot read /etc/fstab' nodegate status
    stays_drained
    fuse_mount scratch /scratch answer
    eventually node_is IDLE
}

test_a_name_follows_its_subject_when_a_line_is_taken_out_of_fstab() {
    watched_mounts
    local before
    before=$(node_line Reason)
    sed -i /home/d /etc/fstab
    halt watch
    start watch nodegate watch
    eventually not says '/home' jq -c .checks /run/nodegate/status.json
    expect_json '[.checks[] | select(.kind == "mount").name] == ["mount:/scratch"]' nodegate status --json
    throughout 2 reason_is "$before"
}

small_run() {
    mkdir -p /run/nodegate
    mount -t tmpfs -o size=256k tmpfs /run/nodegate
}

fill_run() { not dd if=/dev/zero of=/run/nodegate/filler bs=1k 2>/dev/null; }

test_a_watch_goes_on_from_memory_when_every_folder_fills_during_the_hold() {
    small_run
    mkdir -p /var/lib/nodegate
    mount -t tmpfs -o ro tmpfs /var/lib/nodegate
    watch_config drain '[file]' 'path = "/tmp/marker"'
    rails
    start_cluster
    start_gated_slurmd
    eventually comment_is 'nodegate: file*'
    fill_run
    touch /tmp/marker
    eventually node_is IDLE
    start watch nodegate watch
    eventually logged watch 'cannot write /run/nodegate/status.json'
    sleep 3
    lose_a_rail
    returns_with_the_rail
}

health_check_leads_to() { says '' nodegate-health && "$@"; }

# does_without_run COMMAND...: which spoils /run once the node is in service.
does_without_run() {
    small_run
    watched_rails drain
    stop watch
    "$@"
    rdma_port mlx5_1 DOWN
    eventually health_check_leads_to node_has DRAIN
    expect 1 'NOT ready' nodegate status
    rdma_port mlx5_1 ACTIVE
    eventually health_check_leads_to node_is IDLE
    rdma_port mlx5_1 DOWN
    eventually health_check_leads_to node_has DRAIN
    on_head nodegate release n1
    eventually health_check_leads_to node_is IDLE
    start watch nodegate watch
    throughout 4 node_is IDLE
}

test_health_checks_and_a_release_work_on_a_full_run() { does_without_run fill_run; }

test_health_checks_and_a_release_work_on_a_read_only_run() { does_without_run mount -o remount,ro /run/nodegate; }

test_a_file_is_judged_to_be_from_this_boot_once() {
    touch /tmp/marker /tmp/done.1
    GRACE=0 watched_rails drain '[[file]]' 'path = "/tmp/marker"' 'this_boot = true' \
        '[[file]]' 'pattern = "/tmp/done.*"' 'this_boot = true'
    stop watch
    late_clock -86400 -DCLOCK_GETTIME
    expect 0 '/tmp/marker is from this boot' "${SKEWED[@]}" nodegate-health
    node_is IDLE
    rm -r /run/nodegate
    expect 1 'is from an earlier boot' "${SKEWED[@]}" nodegate check --only file
}

test_a_killed_hold_whose_process_id_is_reused_is_over() {
    start hold nodegate hold --set auto=false --set file.path=/absent
    eventually says 'is being held' nodegate status
    halt hold
    sleep 1
    local id=${pids[hold]}
    echo $((id - 1)) >/proc/sys/kernel/ns_last_pid
    sleep 1000 &
    (($! == id))
    expect 1 'The hold was killed' nodegate status
}

test_files_have_their_modes_whatever_the_umask() {
    local mask
    watch_config boot 'auto = false'
    for mask in 0 077; do
        rm -rf /run/nodegate
        (umask $mask && nodegate hold)
        expect 0 '^755 644 644 644 700$' \
            bash -c 'stat -c %a /run/nodegate/{,released,status.json,nodegate.prom,state} | xargs'
    done
}

test_a_line_that_is_put_back_in_fstab_is_on_trial() {
    TRIAL=3600 watched_mounts
    sed -i 's|^a:/s|#&|' /etc/fstab
    eventually node_is IDLE
    sed -i 's/^#//' /etc/fstab
    eventually comment_is 'nodegate: mount:/scratch: on trial: /scratch is not mounted*'
    throughout 3 node_is IDLE
}
