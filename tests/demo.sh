# `make demo`: one node, booted with late parts, first on stock Slurm and then behind nodegate.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.
shopt -s extglob

JOB='grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state'

# boot TITLE DNS_AT FABRIC_AT START_FUNCTION: the times are seconds after slurmd's start.
boot() {
    local title=$1 dns_at=$2 fabric_at=$3
    printf '\n== %s ==\n' "$title"
    start_controller
    rdma_port mlx5_0 INIT
    submit "$JOB"
    ((dns_at > 0)) || { start_dns && write_resolv_conf; }

    began=${EPOCHREALTIME/./}
    "$4"
    narrate boot 'slurmd.service starts; a job that needs InfiniBand is queued'
    follow_slurmd &
    if ((dns_at > 0)); then
        sleep "$dns_at"
        narrate boot 'DNS comes up'
        start_dns
        write_resolv_conf
    fi
    sleep $((fabric_at - dns_at))
    narrate boot 'the InfiniBand port becomes ACTIVE'
    rdma_port mlx5_0 ACTIVE

    conclude
}

# boot_gpu_node TITLE START_FUNCTION: gres.conf is a placeholder for the first five seconds.
boot_gpu_node() {
    printf '\n== %s ==\n' "$1"
    gpu_cluster gpu:3
    start_cluster
    copy_config_to_node
    echo 'Name=gpu Count=0' >/etc/slurm/gres.conf
    submit --gres=gpu:3 true

    began=${EPOCHREALTIME/./}
    "$2"
    narrate boot 'slurmd.service starts; a job that needs 3 GPUs is queued'
    follow_slurmd &
    sleep 5
    narrate boot 'gres.conf gets its three GPUs'
    devices /dev/nvidia{0..2}
    echo 'Name=gpu File=/dev/nvidia[0-2]' >/etc/slurm/gres.conf
    conclude
}

# boot_with_dead_mount TITLE FILE LINES: the lines name a health check on a mount that hangs.
boot_with_dead_mount() {
    printf '\n== %s ==\n' "$1"
    script /lustre/nhc true
    start_cluster
    copy_config_to_node
    printf '%b' "$3" >>"/etc/slurm/$2"
    fuse_mount lustre /lustre hang
    submit true

    began=${EPOCHREALTIME/./}
    start_slurmd
    narrate boot 'slurmd.service starts; its health check is on a filesystem that never answers'
    follow_slurmd &
    sleep 3
    narrate boot 'systemctl stop slurmd'
    terminate slurmd
    sleep 2
}

conclude() {
    eventually has_played_out
    local node='never registered: slurmd died'
    ! is_registered || node='registered'
    ! is_drained || node="is drained ($(on_head sinfo --noheader --format=%E))"
    printf 'Result: the node %s; the job is %s.\n' "$node" "$(job_state 1)"
}

is_drained() { node_is '[A-Z]+\+DRAIN[^ ]*'; }

has_played_out() { has_ended slurmd || is_drained || job_is 1 COMPLETED || job_is 1 FAILED; }

narrate() {
    local tenths=$(((${EPOCHREALTIME/./} - began) / 100000))
    printf '%3d.%ds  %-8s  %s\n' $((tenths / 10)) $((tenths % 10)) "$1" "$2"
}

follow_slurmd() {
    local line
    tail -f -s 0.05 -n +1 /var/log/lab/slurmd 2>/dev/null | while read -r line; do
        case $line in
        *nodegate:*' skipped: '* | *'nodegate: '@(node|munge)' ready: '*) ;;
        *nodegate:*) narrate nodegate "${line#*nodegate: }" ;;
        *'DNS SRV lookup failed' | *'initialization failed' | *Retrying* | *'slurmd started'* | \
            *'Launching batch'*) narrate slurmd "${line#slurmd: }" ;;
        esac
    done
}

stock_with_late_dns() {
    boot "Without nodegate: DNS and the fabric are late (Slurm $(slurm_release))" 3 6 start_slurmd
}

stock_with_late_fabric() {
    boot 'Without nodegate: only the fabric is late' 0 6 start_slurmd
}

gated() {
    echo '[rdma]' >/etc/nodegate/nodegate.toml
    boot 'With nodegate: DNS and the fabric are late' 3 6 start_gated_slurmd
    job_is 1 COMPLETED
    printf '\n$ nodegate status\n%s\n' "$(nodegate status)"
}

stock_with_late_gres() { boot_gpu_node 'Without nodegate: gres.conf is late' start_slurmd; }

gated_with_late_gres() {
    boot_gpu_node 'With nodegate, unconfigured: gres.conf is late' start_gated_slurmd
    job_is 1 COMPLETED
}

stock_with_dead_mount() {
    boot_with_dead_mount 'Without nodegate: the health check hangs' slurm.conf \
        'HealthCheckProgram=/lustre/nhc\nHealthCheckInterval=300\n'
    is_running slurmd
    is_unregistered
    echo "Result: slurmd never registered, and ignores SIGTERM; the job is $(job_state 1)."
}

gated_with_dead_mount() {
    boot_with_dead_mount 'With nodegate: the health check hangs' plugstack.conf \
        'optional /opt/nodegate/lib/nodegate/spank_nodegate.so command.run=/lustre/nhc command.timeout=1\n'
    has_ended slurmd
    narrate boot 'slurmd has stopped, and is started again'
    start_slurmd
    sleep 2
    narrate boot 'the filesystem comes back'
    revive lustre /lustre
    conclude
    job_is 1 COMPLETED
}

# boot_after_a_crash TITLE START_FUNCTION: the node was idle, and has rebooted by itself.
boot_after_a_crash() {
    printf '\n== %s ==\n' "$1"
    idle_node_without_slurmd
    unplanned_boot
    began=${EPOCHREALTIME/./}
    "$2"
    narrate boot 'the node is back after a crash, and slurmd.service starts'
    follow_slurmd &
    sleep 3
    [[ -z $(node_line Comment) ]] || narrate sinfo "$(node_line Comment)"
    narrate boot 'the InfiniBand port becomes ACTIVE; a job is queued'
    rdma_port mlx5_0 ACTIVE
    eventually reason_is 'Node unexpectedly rebooted'
    narrate sinfo 'down: Node unexpectedly rebooted'
    submit "$JOB"
}

stock_after_a_crash() {
    boot_after_a_crash 'Without nodegate: an unplanned reboot' start_slurmd
    throughout 2 node_is DOWN
    echo "Result: the node stays DOWN until a person resumes it; the job is $(job_state 1)."
}

gated_after_a_crash() {
    printf 'resume_reasons = ["Node unexpectedly rebooted"]\n[rdma]\n' >/etc/nodegate/nodegate.toml
    boot_after_a_crash 'With nodegate and resume_reasons: an unplanned reboot' start_gated_slurmd
    narrate nodegate "$("${ON_NODE[@]}" nodegate recover --json 2>/dev/null | jq -r .summary)"
    conclude
    job_is 1 COMPLETED
}

# run_queue TITLE programs|none: ten jobs are queued, and the second leaves a GPU lost.
run_queue() {
    printf '\n== %s ==\n' "$1"
    two_gpus
    hooks "$2"
    printf '%s\n' 'watch_settle = 1' >/etc/nodegate/nodegate.toml
    start_cluster
    boot_and_watch

    began=${EPOCHREALTIME/./}
    for _ in {1..10}; do
        # shellcheck disable=SC2016 # The job expands it.
        submit --gres=gpu:2 'grep -qx 2 /run/nvml/count && { [ $SLURM_JOB_ID != 2 ] || echo 1 >/run/nvml/count; }'
    done
    narrate sbatch 'ten jobs are queued, and each needs both GPUs'
    eventually grep -qx 1 /run/nvml/count
    narrate job 'job 2 ends, and leaves a GPU lost'
}

jobs_in() { on_head squeue --noheader --states="$1" --format=%i | wc -l; }

queue_result() {
    eventually says '^0$' jobs_in PENDING,RUNNING,COMPLETING
    echo "Result: $(jobs_in COMPLETED) jobs completed, and $(jobs_in FAILED) failed."
}

without_job_hooks() {
    run_queue 'With a watch alone: a job breaks a GPU' none
    queue_result
    (($(jobs_in FAILED) > 0))
}

with_job_hooks() {
    run_queue 'With the job hooks: a job breaks a GPU' programs
    eventually reason_is 'nodegate: *'
    narrate sinfo "$(node_line Reason)"
    sleep 3
    narrate boot "the GPU is reset; $(jobs_in PENDING) jobs have waited"
    nvml count=2
    queue_result
    (($(jobs_in COMPLETED) == 10))
}
