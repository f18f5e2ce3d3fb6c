# A long queue on two nodes, in which one job breaks the first node.
# shellcheck shell=bash disable=SC2016,SC2154,SC2034 # Jobs expand their own variables; the lab shares ours.

JOBS_IN_QUEUE=100
RAIL=/sys/class/infiniband/mlx5_1/ports/1/state

# Each sets the job's test of what it needs, the fault and the cure.
with_rail() {
    NEEDS="grep -q ACTIVE $RAIL" FAULT="echo '1: DOWN' >$RAIL" CURE='rdma_port mlx5_1 ACTIVE'
    REASON='rdma: *mlx5_1*' OPTIONS=()
}

with_mount() {
    fuse_mount server /scratch answer
    mkdir /elsewhere
    echo 'head:/scratch /scratch nfs defaults 0 0' >>/etc/fstab
    NEEDS='mountpoint -q /scratch' FAULT='mount --no-mtab --move /scratch /elsewhere'
    CURE='mount --no-mtab --move /elsewhere /scratch' REASON='mount:/scratch: *' OPTIONS=()
}

with_gpu() {
    two_gpus
    NEEDS='grep -qx 2 /run/nvml/count' FAULT='echo 1 >/run/nvml/count' CURE='nvml count=2'
    REASON='gpu: 1 of 2 GPUs ready*' OPTIONS=(--gres=gpu:1)
}

jobs_in() { on_head squeue --noheader --array --states="$1" --format=%i | wc -l; }

has_empty_queue() { (($(jobs_in PENDING,RUNNING,COMPLETING) == 0)); }

# run_queue programs|plugin|none rail|mount|gpu: the third job on n1 breaks it, and ends well itself.
run_queue() {
    "with_$2"
    with_second_node
    hooks "$1"
    # As by default, but for the wait of a node that has been cured.
    printf '%s\n' 'watch_settle = 1' >"$CONFIG"
    rails
    start_cluster
    boot_and_watch
    boot_second_node
    script /tmp/job "$NOTE_NODE" "$NEEDS || exit 1" \
        '[[ $SLURMD_NODENAME == n1 && $(grep -c n1 /tmp/ran) == 3 ]] || exit 0' \
        'echo "$SLURM_JOB_ID" >/tmp/culprit' "$FAULT"
    on_head sbatch --quiet --output=/dev/null "${OPTIONS[@]}" --array="1-$JOBS_IN_QUEUE" /tmp/job
}

loses_no_job() {
    run_queue "$@"
    eventually test -s /tmp/culprit
    eventually reason_is "nodegate: $REASON \[at the end of job $(</tmp/culprit)\]*"
    PATIENCE=240 eventually has_empty_queue
    (($(grep -c n1 /tmp/ran) == 3 && $(jobs_in COMPLETED) == JOBS_IN_QUEUE))
    eval "$CURE"
    eventually node_is IDLE
    # A slurmd 22.05 that lists its steps just as one starts can delete that job's script.
    eventually is_at_rest
    submit --nodelist=n1 "$NEEDS"
    eventually job_is $((JOBS_IN_QUEUE + 1)) COMPLETED
}

has_failed_jobs() { (($(jobs_in FAILED) >= 2)); }

loses_jobs() {
    run_queue none "$1"
    eventually has_failed_jobs
}

test_a_broken_rail_with_the_programs() { loses_no_job programs rail; }
test_a_broken_rail_with_the_plugin() { loses_no_job plugin rail; }
full_test_a_broken_rail_without_hooks() { loses_jobs rail; }

test_a_lost_mount_with_the_programs() { loses_no_job programs mount; }
test_a_lost_mount_with_the_plugin() { loses_no_job plugin mount; }
full_test_a_lost_mount_without_hooks() { loses_jobs mount; }

test_a_lost_gpu_with_the_programs() { loses_no_job programs gpu; }
test_a_lost_gpu_with_the_plugin() { loses_no_job plugin gpu; }
full_test_a_lost_gpu_without_hooks() { loses_jobs gpu; }
