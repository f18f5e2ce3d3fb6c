# An edit only adds: tables refine the automatic checks, and a new check is on trial.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # Scripts expand their own variables; the lab shares ours.

test_a_mount_table_leaves_fstabs_other_mounts_checked() {
    printf '%s\n' 'a:/h /home nfs defaults' 'a:/s /scratch nfs defaults' >/etc/fstab
    printf '%s\n' '[[mount]]' 'path = "/scratch/"' 'required = false' >"$CONFIG"
    expect_json '.state == "waiting" and [.checks[] | [.name, .required]] == [["mount:/home", true], ["mount", false]]' \
        nodegate check --only mount --json
    fuse_mount home /home answer
    expect 0 '' nodegate check --only mount
}

test_a_rate_is_expected_of_every_rail() {
    printf '%s\n' '[[rdma]]' 'min_rate = 400' >"$CONFIG"
    for rail in {0..7}; do rdma_port "mlx5_$rail" ACTIVE; done
    expect 0 '8 ports active' nodegate check --only rdma
    for rail in {1..7}; do attributes "/sys/class/infiniband/mlx5_$rail/ports/1" 'rate=100 Gb/sec (4X EDR)'; done
    expect 1 '1 of 8 ports active; mlx5_1/1 runs at 100' nodegate check --only rdma
    for rail in {1..7}; do rdma_port "mlx5_$rail" INIT; done
    expect 1 '1 of 8 ports active; mlx5_1/1 has a link but no subnet manager' nodegate check --only rdma
}

test_a_table_for_one_vendor_leaves_the_others_gpus_checked() {
    cluster_with_two_gpus
    nvml count=1
    printf '%s\n' '[[gpu]]' 'vendor = "neuron"' >"$CONFIG"
    expect 1 '1 of 2' nodegate check --only gpu
}

# Each table, and the fault that it says to put up with, if any.
TABLES=(
    '[[mount]]|path = "/home"=' '[[mount]]|path = "/"=' '[[mount]]|path = "/home"|required = false=home'
    '[[mount]]|path = "/apps"|required = false=apps' '[[mount]]|path = "/old"|required = false='
    '[[mount]]|path = "/apps"|required = false|nodes = "other"=' '[[rdma]]=' '[[rdma]]|min_rate = 100='
    '[[rdma]]|ports = 1=rail' '[[rdma]]|required = false=rail' '[[rdma]]|device = "mlx5_0"='
    '[[rdma]]|ports = 1|nodes = "other"=' '[[rdma]]|min_rate = 100|nodes = "n1"=' '[[gpu]]|count = 1=' '[[gpu]]='
    '[[rdma]]|link_layer = "roce"|required = false=' '[[gpu]]|vendor = "nvidia"|fabric = "ignore"='
    '[[gpu]]|required = false=gpu' '[[gres]]=' '[[node]]=' '[[munge]]=' '[[network]]=' '[[slurmd]]='
    '[[gpu]]|vendor = "neuron"|required = false='
)

# never_passes FAULT: with any few tables, unless one of them lowers that very expectation.
never_passes() {
    local round table count
    RANDOM=1
    : >"$CONFIG"
    expect 1 '' nodegate check
    for ((round = 0; round < 40; round++)); do
        : >"$CONFIG"
        for ((count = 0; count <= round % 3; count++)); do
            table=${TABLES[round < ${#TABLES[@]} && count == 0 ? round : RANDOM % ${#TABLES[@]}]}
            [[ ${table##*=} == "$1" ]] || tr '|' '\n' <<<"${table%=*}" >>"$CONFIG"
        done
        nodegate check --json >report || true
        jq -e '.state != "ready"' report >/dev/null || fail "$1 passes with $(<"$CONFIG")"
    done
    for table in "${TABLES[@]}"; do
        [[ ${table##*=} == "$1" ]] || continue
        tr '|' '\n' <<<"${table%=*}" >"$CONFIG"
        expect 0 '' nodegate check
    done
}

test_no_table_makes_a_failing_node_pass_unless_it_says_so() {
    cluster_with_two_gpus
    printf '%s\n' 'a:/h /home nfs defaults' 'a:/a /apps nfs defaults' >/etc/fstab
    mkdir -p /home /apps
    rails
    mount -t tmpfs tmpfs /apps
    never_passes home
    mount --move /apps /home
    never_passes apps
    mount -t tmpfs tmpfs /apps
    rdma_port mlx5_1 INIT
    never_passes rail
    rdma_port mlx5_1 ACTIVE
    nvml count=1
    never_passes gpu
}

push_misspelt_program() { watch_config drain '[[command]]' 'name = "site"' 'run = ["/usr/bin/ture"]'; }

test_a_misspelt_program_is_reported_first_and_can_be_taken_back() {
    TRIAL=3600
    watched_rails drain
    push_misspelt_program
    eventually says '0 drained, 1 warned of.*site: 1 warned of.*on trial: .*ture' on_head nodegate fleet
    halt watch
    start watch nodegate watch
    throughout 4 node_is IDLE

    # The other checks are not on trial.
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma: 1 of 2*'
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
    watch_config drain
    eventually comment_is ''
}

test_a_check_that_outlasts_its_trial_drains_and_is_released_by_name() {
    TRIAL=5
    watched_rails drain
    push_misspelt_program
    eventually reason_is 'nodegate: site: *'
    rdma_port mlx5_1 DOWN
    eventually reason_is 'nodegate: rdma, site: *'
    sleep 1
    on_head nodegate release --check site
    eventually says 'not drained for: site\.' nodegate status
    throughout 3 node_has DRAIN
    rdma_port mlx5_1 ACTIVE
    eventually node_is IDLE
    eventually says 'site: 1 warned of.*let through' on_head nodegate fleet
}

test_a_line_that_is_added_to_fstab_is_on_trial_until_it_is_mounted() {
    TRIAL=3600 watched_rails drain
    echo 'a:/s /scratch nfs defaults' >/etc/fstab
    eventually comment_is 'nodegate: mount:/scratch: on trial: *'
    node_is IDLE
    fuse_mount scratch /scratch answer
    eventually comment_is ''
    umount /scratch
    eventually reason_is 'nodegate: mount:/scratch: *'
}

test_a_table_that_is_pushed_to_a_drained_node_does_not_return_it() {
    TRIAL=3600
    watched_rails drain
    rdma_port mlx5_1 DOWN
    eventually node_has DRAIN
    watch_config drain '[[rdma]]' 'name = "rails"' 'nodes = "n1"' 'min_rate = 400'
    eventually says 'waiting rails' nodegate status
    throughout 4 node_has DRAIN
}

test_a_check_that_only_reports_holds_a_boot_and_drains_no_running_node() {
    watch_config drain '[[file]]' 'path = "/run/up"' 'watch = "report"'
    start_cluster
    start_gated_slurmd
    eventually comment_is 'nodegate: file: *'
    is_unregistered
    touch /run/up
    start watch nodegate watch
    eventually is_at_rest
    rm /run/up
    eventually says 'file: 1 warned of' on_head nodegate fleet
    throughout 3 node_is IDLE
}

test_disable_lifts_the_drain_of_a_bad_push() {
    watched_rails drain
    push_misspelt_program
    eventually node_has DRAIN
    touch /etc/nodegate/disable
    expect_end watch 0
    expect 0 '^n1$' on_head srun --quiet hostname
    expect 0 '0 drained, 0 warned of' on_head nodegate fleet

    rm /etc/nodegate/disable
    start watch nodegate watch
    eventually reason_is 'nodegate: site: *'
}

test_a_broken_config_shows_in_fleet_until_it_is_mended() {
    watched_rails drain
    echo '[rdmma]' >>"$CONFIG"
    eventually says 'config: 1 warned of.*rdmma' on_head nodegate fleet
    watch_config drain
    eventually comment_is ''
}

test_a_released_node_that_slurm_refuses_stays_in_fleet() {
    watch_config drain 'timeout = 1'
    gpu_cluster gpu:2
    install_fake_nvml
    nvml count=1
    devices /dev/nvidia0
    mkdir -p /etc/head
    echo 'Name=gpu File=/dev/nvidia0' >/etc/head/gres.conf
    start_cluster
    start_gated_slurmd
    start watch nodegate watch
    eventually node_has DRAIN
    on_head nodegate release n1
    eventually node_has INVALID_REG
    eventually comment_is 'nodegate: *let through*'
    throughout 10 comment_is 'nodegate: *let through*'
    expect_json '.groups | any(.nodes == "n1" and .check != "released")' on_head nodegate fleet --json
}

test_a_shared_filesystem_that_fails_twice_is_no_relapse() {
    echo 'a:/h /home nfs defaults' >/etc/fstab
    fuse_mount home /home answer
    watched_rails drain
    for _ in 1 2; do
        revive home /home
        eventually node_has DRAIN
        fuse_mount home /home answer
        eventually node_is IDLE
    done
    eventually watch_is '.drains == 2 and .relapses == 0'
}

test_a_first_file_that_is_deleted_on_trial_drains_nothing() {
    start_cluster
    rm -f "$CONFIG"
    boot_and_watch
    GRACE=0 TRIAL=20 watch_config drain '[command]' 'run = ["/usr/bin/ture"]'
    eventually comment_is 'nodegate: command: * (only a warning)'
    rm "$CONFIG"
    throughout 25 node_is IDLE
    says 'the file has gone' nodegate status
}
