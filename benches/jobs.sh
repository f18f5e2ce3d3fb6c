# What the job hooks cost, with a watch, on 8 ports, an interface and a mount.
# shellcheck shell=bash disable=SC2154,SC2034 # The lab shares these variables.

# shellcheck source=benches/watch.sh
source /src/benches/watch.sh
# shellcheck source=benches/speed.sh
source /src/benches/speed.sh

watched_node() {
    node_in_service "$@"
    start watch nodegate watch
    eventually is_at_rest
}

# hook_times TITLE prolog|epilog COUNT PAUSE
hook_times() {
    local job
    for ((job = 1; job <= $3; job++)); do
        sleep "$4"
        SLURM_JOB_ID=$job cost 0 "nodegate-$2"
        sleep "$4"
        cost 0 bash -c :
    done | paste -d ' ' - - >costs
    row "$1" ms costs 1 5
}

bench_job_hooks() {
    hooks programs
    watched_node
    hook_times 'Prolog, against bash -c :' prolog 500 0
    hook_times 'Epilog' epilog 500 0
    hook_times 'Prolog, 2 s after the last' prolog 20 1
    stop watch
    hook_times 'Prolog with no watch' prolog 100 0
}

has_empty_queue() { [[ -z $(on_head squeue --noheader --states=PENDING,RUNNING,COMPLETING) ]]; }

# queue_time PROLOG EPILOG: the seconds that 500 jobs take.
queue_time() {
    ln -sf "$1" /usr/local/bin/prolog
    ln -sf "$2" /usr/local/bin/epilog
    local began=$EPOCHREALTIME
    on_head sbatch --quiet --output=/dev/null --array=1-500 --wrap true
    until has_empty_queue; do sleep 0.2; done
    calculate "$EPOCHREALTIME - $began"
}

# With many jobs at a time, so that the scheduler's pauses hide as little as can be.
bench_job_throughput() {
    NODE_KEYS=CPUs=64
    conf_lines SlurmdParameters=config_overrides SelectTypeParameters=CR_CPU MaxJobCount=20000 \
        Prolog=/usr/local/bin/prolog Epilog=/usr/local/bin/epilog
    ln -s /bin/true /usr/local/bin/prolog
    ln -s /bin/true /usr/local/bin/epilog
    watched_node
    for _ in {1..11}; do
        queue_time /opt/nodegate/bin/nodegate-{prolog,epilog}
        queue_time /bin/true /bin/true
    done | paste -d ' ' - - >spans
    row '500 jobs, against /bin/true' s spans
    [[ $(on_head squeue --noheader --states=all --format=%T | sort -u) == COMPLETED ]]
}

starts_at_once() {
    local job hooks=()
    for job in {1..64}; do
        SLURM_JOB_ID=$job nodegate-prolog --json >"hook-$job" &
        hooks+=($!)
    done
    wait "${hooks[@]}"
    [[ $(jq -r .outcome hook-* | sort -u) == passed ]]
    echo "$(jq -s 'map(.elapsed_ms) | max / 1000' hook-*) 3"
}

bench_job_burst() {
    two_gpus
    watched_node 'watch_interval = "1h"'
    nvml init_ms=1500
    local title
    for title in '64 starts, against 2 of NVML' '64 starts with no watch'; do
        forget_nvml_calls
        for _ in {1..5}; do starts_at_once; done >spans
        row "$title" s spans
        note 'NVML was started %.1f times for each 64' "$(calculate "$(nvml_starts) / 5")"
        has_ended watch || stop watch
    done
}
