# Faults that the kernel logs. A plain file stands in for its log; tests/vm-faults.sh has the real one.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

CHECK=(nodegate check --only kernel)

test_an_xid_drains_without_a_grace_until_an_operator_resumes_the_node() {
    watched_kernel
    kernel_says "$LOST_GPU"
    eventually reason_is 'nodegate: kernel: GPU 0000:10:00.0: Xid 79, it has fallen off the bus; reboot the node'
    expect_json '.checks[] | select(.name == "kernel") | .state == "failed" and .cure == "reboot"' nodegate check --json
    has_metric 'cure_needed{cure="reboot"} 1'
    submit true
    throughout 3 job_is 1 PENDING
    resume
    eventually is_at_rest
    eventually job_is 1 COMPLETED
    expect 0 'no fault' "${CHECK[@]}"
    comment_is ''
    # Neither a new watch nor a new hold takes the old line for a new one.
    stop watch
    halt slurmd
    boot_and_watch
    node_is IDLE
    kernel_says "$LOST_GPU"
    eventually reason_is 'nodegate: kernel: *Xid 79*'
}

test_a_release_accepts_the_events_so_far() {
    watched_kernel
    kernel_says "$BAD_MEMORY"
    eventually reason_is 'nodegate: kernel: memory DIMM_A1: an uncorrected error; replace the module'
    expect 0 n1 on_head nodegate release --check kernel
    eventually node_is IDLE
    eventually is_at_rest
    expect 0 'no fault' "${CHECK[@]}"
    kernel_says "$BAD_MEMORY"
    eventually node_has DRAIN
}

test_a_further_event_shows_in_the_reason_at_once() {
    watched_kernel
    kernel_says "$LOST_GPU"
    eventually watch_is .is_drained
    kernel_says "$BAD_MEMORY"
    # Other words about one check wait for 30 s.
    PATIENCE=25 eventually reason_is '*Xid 79*DIMM_A1*'
}

test_a_drain_that_the_controller_loses_is_no_resume() {
    watched_kernel
    save_controller_state
    kernel_says "$LOST_GPU"
    eventually watch_is .is_drained
    lose_last_writes
    eventually reason_is 'nodegate: kernel: *Xid 79*'
}

test_the_end_of_an_operators_own_drain_accepts_nothing() {
    watched_kernel
    on_head scontrol update NodeName=n1 State=DRAIN Reason=maintenance
    kernel_says "$LOST_GPU"
    eventually comment_is 'nodegate: kernel: *Xid 79*'
    resume
    eventually reason_is 'nodegate: kernel: *Xid 79*'
}

test_an_event_outlasts_the_watch_and_the_kernels_memory_of_it() {
    watched_kernel
    stop watch
    kernel_says "$LOST_GPU"
    start watch nodegate watch
    eventually reason_is 'nodegate: kernel: *Xid 79*'
    stop watch
    : >/dev/kmsg
    start watch nodegate watch
    expect 3 'Xid 79' "${CHECK[@]}"
    throughout 4 node_has DRAIN
    status_is '.state == "failed"'
}

test_an_event_from_before_the_hold_keeps_jobs_away_and_a_reboot_ends_it() {
    new_kernel_log
    cluster_with_two_gpus
    submit true
    AT=20 kernel_says "$LOST_GPU"
    start_gated_slurmd
    start watch nodegate watch
    eventually reason_is 'nodegate: kernel: *Xid 79*'
    throughout 2 job_is 1 PENDING
    stop watch
    unplanned_boot
    new_kernel_log
    start_gated_slurmd --set 'resume_reasons=Node unexpectedly rebooted'
    start watch nodegate watch
    eventually job_is 1 COMPLETED
}

test_no_process_and_no_jobs_error_drains_the_node() {
    watched_kernel
    PRIORITY=11 kernel_says "$LOST_GPU"
    kernel_says 'NVRM: Xid (PCI:0000:10:00): 13, pid=7, name=): 79, GPU has, Graphics Exception'
    kernel_says 'NVRM: Xid (PCI:0000:10:00): 31, pid=7, name=job, MMU Fault'
    kernel_says 'NVRM: Xid (PCI:0000:11:00): 109, pid=7, name=job, CTX SWITCH TIMEOUT'
    eventually comment_is 'nodegate: kernel: GPU 0000:11:00.0: Xid 109, it may need a reset (only a warning)'
    node_is IDLE
    status_is '.state == "ready" and (.warnings | length) == 1'
    says 'warned.*Xid 109|Xid 109.*warned' on_head nodegate fleet
}

test_links_that_trained_at_boot_are_forgiven() {
    local line='NVRM: Xid (PCI:0000:10:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6)'
    new_kernel_log
    AT=40 kernel_says "$line"
    cluster_with_two_gpus
    boot_and_watch
    status_is '.state == "ready" and .warnings == []'
    AT=90 kernel_says "$line"
    eventually reason_is 'nodegate: kernel: *Xid 149*'
}

test_only_a_gpu_that_slurm_gives_to_jobs_counts() {
    two_gpus
    nvml count=3
    devices /dev/nvidia2
    start_cluster
    copy_config_to_node
    new_kernel_log
    kernel_says "${LOST_GPU/0000:10/0000:12}"
    expect 0 'GPU 0000:12:00.0: .*the node does not use it' "${CHECK[@]}"
    boot_and_watch
    throughout 2 node_is IDLE
    kernel_says "${LOST_GPU/0000:10/0000:11}"
    eventually reason_is 'nodegate: kernel: GPU 0000:11:00.0: Xid 79, it has fallen off the bus; reboot the node'
}

test_no_gpu_counts_on_a_node_that_slurm_gives_none() {
    start_cluster
    copy_config_to_node
    new_kernel_log
    kernel_says "$LOST_GPU"
    kernel_says 'nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 23001, Fatal, Link 62 parity error'
    expect 0 'Xid 79.*does not use it.*SXid 23001.*does not use it' "${CHECK[@]}"
}

test_only_a_fabric_card_that_has_a_link_counts_and_the_bridge_above_it() {
    local health="poll_health:801:(pid 0): device's health compromised - reached miss count"
    local fatal='PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer, (Receiver ID)'
    card 0000:3b:00.0 mlx5_0
    card 0000:3c:00.0 mlx5_1
    pcie_link 0000:3b:00.0 16
    pcie_link 0000:3c:00.0 16
    rdma_port mlx5_0 ACTIVE
    rdma_port mlx5_1 DOWN
    new_kernel_log
    kernel_says "mlx5_core 0000:3c:00.0: $health"
    kernel_says "pcieport 0000:00:3c.0: $fatal"
    expect 0 'network card 0000:3c:00.0.*does not use it.*PCI device 0000:00:3c.0.*does not use it' "${CHECK[@]}"
    kernel_says "mlx5_core 0000:3b:00.0: $health"
    kernel_says "pcieport 0000:00:3b.0: $fatal"
    expect 3 'network card 0000:3b:00.0: its firmware has stopped; reboot the node; PCI device 0000:00:3b.0' "${CHECK[@]}"
}

test_only_a_disk_that_is_mounted_counts_and_it_does_so_after_it_is_unmounted() {
    watched_rails drain
    stop watch
    new_kernel_log
    start watch nodegate watch
    mount -t tmpfs /dev/md0 /mnt
    mkdir -p /sys/class/block/md0/slaves/nvme10n1
    kernel_says 'XFS (sdz1): Filesystem has been shut down due to log error (0x2).'
    kernel_says 'nvme nvme1: Disabling device after reset failure: -19'
    expect 0 'disk sdz1.*does not use it.*disk nvme1:.*does not use it' "${CHECK[@]}"
    eventually status_is 'any(.warnings[]; test("nvme1:"))'
    mount -t tmpfs /dev/sdz1 /media
    mount -t tmpfs /dev/md1 /srv
    attributes /sys/class/block/md1 md/level=raid1 slaves/nvme2n1=
    kernel_says 'nvme nvme2: Disabling device after reset failure: -19'
    eventually comment_is '*disk nvme2: *its RAID does without (only a warning)'
    node_is IDLE
    kernel_says 'nvme nvme10: Disabling device after reset failure: -19'
    eventually reason_is 'nodegate: kernel: disk nvme10: the kernel has given it up; check the disk, and reboot the node'
    umount /mnt
    expect 3 'disk nvme10' "${CHECK[@]}"
}

test_a_site_adds_its_own_lines_and_an_edit_ends_the_fault() {
    watched_kernel 'watch_trial = 0' '[kernel]' 'fail_xids = [109]' 'match = ["LustreError*was evicted"]'
    kernel_says 'NVRM: Xid (PCI:0000:11:00): 109, pid=7, name=job, CTX SWITCH TIMEOUT'
    eventually reason_is 'nodegate: kernel: *Xid 109*'
    sed -i s/fail_xids/ignore_xids/ "$CONFIG"
    eventually node_is IDLE
    kernel_says 'LustreError: 167-0: This client was evicted by fs-OST0001'
    eventually reason_is 'nodegate: kernel: a line matches *This client was evicted by fs-OST0001*'
}

test_a_log_that_cannot_be_read_is_skipped() {
    expect_json '.state == "ready" and (.checks[0] | .state == "skipped" and .warnings == [])' "${CHECK[@]}" --json
    new_kernel_log
    kernel_says "$BAD_MEMORY"
    chmod 600 /dev/kmsg
    expect 0 'skipped +kernel +cannot read /dev/kmsg: permission denied' "${AS_NOBODY[@]}" "${CHECK[@]}"
    expect 3 DIMM_A1 "${CHECK[@]}"
}

watch_memory_kib() { awk '/^VmHWM/ { print $2 }' "/proc/${pids[watch]}/status"; }

test_a_million_lines_cost_bounded_memory() {
    watched_kernel
    local before
    before=$(watch_memory_kib)
    kernel_repeats 1000000 'NVRM: Xid (PCI:0000:10:00): 94, pid=7, name=job, Contained'
    kernel_says "$BAD_MEMORY"
    PATIENCE=200 eventually reason_is 'nodegate: kernel: memory*'
    (($(watch_memory_kib) - before < 4096 && $(stat -c %s /run/nodegate/status.json) < 32768))
}

# The watch's own thread wakes to read the configuration.
other_threads_switches() {
    local task
    for task in "/proc/${pids[watch]}"/task/*; do
        [[ ${task##*/} == "${pids[watch]}" ]] || grep ^voluntary_ctxt_switches "$task/status"
    done
}

test_a_quiet_log_wakes_no_thread() {
    watch_config drain 'auto = false' '[kernel]'
    new_kernel_log
    start_cluster
    boot_and_watch
    sleep 2
    local before
    before=$(other_threads_switches)
    sleep 6
    [[ $(other_threads_switches) == "$before" ]]
    kernel_says "$BAD_MEMORY"
    eventually node_has DRAIN
}

meets_an_event_at_its_start() {
    submit true
    eventually job_is 1 COMPLETED
    let_controller_age
    kernel_says "$BAD_MEMORY"
    submit "$NOTE_NODE"
    eventually is_requeued 2
    reason_is 'nodegate: kernel: memory DIMM_A1*at the start of job 2]'
    resume
    eventually has_run_on 2 n1
}

test_a_job_hook_sees_an_event_without_a_watch_and_waits_for_no_cure() {
    new_kernel_log
    JOB_WAIT='"1h"' unwatched_node programs
    meets_an_event_at_its_start
}

test_a_job_hook_sees_an_event_that_the_watch_has_yet_to_read() {
    new_kernel_log
    JOB_WAIT='"1h"' hooked_node programs
    kill -STOP "${pids[watch]}"
    kernel_says "$BAD_MEMORY"
    submit "$NOTE_NODE"
    eventually pgrep -f nodegate-prolog
    kill -CONT "${pids[watch]}"
    eventually is_requeued 1
    reason_is 'nodegate: kernel: memory DIMM_A1*'
    not test -e /tmp/ran
}
