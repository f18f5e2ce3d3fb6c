# What the watch costs beside jobs, on 8 ports, an interface and a mount.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

# shellcheck source=benches/storm.sh
source /src/benches/storm.sh
# shellcheck source=benches/cost.sh
source /src/benches/cost.sh

# node_in_service [CONFIG_LINES...]
node_in_service() {
    local rail
    for rail in {0..7}; do rdma_port "mlx5_$rail" ACTIVE; done
    fuse_mount server /scratch answer
    printf '%s\n' 'watch = "drain"' "$@" '[rdma]' 'ports = 8' '[network]' 'interface = "eth0"' \
        '[mount]' 'path = "/scratch"' >/etc/nodegate/nodegate.toml
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
}

# The settle time is not what is measured, and would double with each fault. From the third fault on, the
# rule for flaps would drain with no grace.
bench_watch_lag() {
    node_in_service 'watch_settle = 0' 'watch_flaps = 0'
    start watch nodegate watch
    local began
    for _ in {1..10}; do
        eventually is_at_rest
        sleep "$((RANDOM % 4)).$((RANDOM % 10))"
        rdma_port mlx5_7 DOWN
        began=$EPOCHREALTIME
        eventually node_has DRAIN
        calculate "$EPOCHREALTIME - $began"
        rdma_port mlx5_7 ACTIVE
        eventually node_is IDLE
    done >lags
    echo 'The watch'
    note 'from a port going down to the drain: %.1f s in the median, %.1f s at most, of 10' \
        "$(percentile 50 1 lags)" "$(percentile 100 1 lags)"
}

# The baseline is the least that a script could do, had it seen the line at once.
bench_kernel_lag() {
    new_kernel_log
    node_in_service
    start watch nodegate watch
    local began
    for _ in {1..10}; do
        eventually is_at_rest
        sleep "1.$((RANDOM % 10))"
        began=$EPOCHREALTIME
        kernel_says "$BAD_MEMORY"
        until node_has DRAIN; do :; done
        calculate "($EPOCHREALTIME - $began) * 1000"
        eventually watch_is .is_drained
        resume
        eventually is_at_rest
        began=$EPOCHREALTIME
        on_head scontrol update NodeName=n1 State=DRAIN Reason=baseline
        until node_has DRAIN; do :; done
        calculate "($EPOCHREALTIME - $began) * 1000"
        resume
    done | paste -d ' ' - - >lags
    row 'Fatal line to drain, against scontrol' ms lags
}

bench_kernel_flood() {
    new_kernel_log
    node_in_service
    start watch nodegate watch
    eventually is_at_rest
    local before began=$EPOCHREALTIME
    before=$(megabytes Rss "${pids[watch]}")
    kernel_repeats 1000000 'NVRM: Xid (PCI:0000:10:00): 94, pid=7, name=job, Contained'
    kernel_says "$BAD_MEMORY"
    eventually node_has DRAIN
    note 'a million Xid lines and a fatal one: drained after %.1f s; %.2f MB resident before, and %.2f MB after' \
        "$(calculate "$EPOCHREALTIME - $began")" "$before" "$(megabytes Rss "${pids[watch]}")"
}

calls() { echo $(($(calls_so_far REQUEST_NODE_INFO_SINGLE) + $(calls_so_far REQUEST_UPDATE_NODE))); }

# megabytes Rss|Pss|Pss_Anon PID...
megabytes() {
    local pid
    for pid in "${@:2}"; do cat "/proc/$pid/smaps_rollup"; done |
        awk -v key="$1:" '$1 == key { sum += $2 } END { print sum * 1024 / 1e6 }'
}

# The difference between a long watch and a short one, which leaves out the start.
bench_watch_cost() {
    new_kernel_log
    node_in_service
    checks_as_script /tmp/check.sh
    local before measurer processes short long script seconds
    read -ra short < <(cost 0 nodegate watch --timeout 5)
    cost 0 nodegate watch --timeout 305 >costs &
    measurer=$!
    sleep 5
    before=$(calls)
    sleep 285
    # The workers that have ended stay as zombies until `cost` counts them.
    mapfile -t processes < <(pgrep -x nodegate && pgrep --runstates R,S,D -x nodegate-worker)
    note '%.1f MB resident; its %d processes have %.1f MB in proportion (PSS), and %.1f MB that is not of a file' \
        "$(megabytes Rss "${processes[0]}")" ${#processes[@]} "$(megabytes Pss "${processes[@]}")" \
        "$(megabytes Pss_Anon "${processes[@]}")"
    wait "$measurer"
    read -ra long <costs
    note '%.2f s of CPU an hour and %.0f wake-ups a minute, workers included, and %d calls to the controller' \
        "$(calculate "(${long[1]} - ${short[1]}) * 12 / 1000")" "$(calculate "(${long[3]} - ${short[3]}) / 5")" \
        $(($(calls) - before))
    for _ in {1..10}; do
        sleep 4
        cost 0 /tmp/check.sh
    done >costs
    script=("$(percentile 50 2 costs)" "$(percentile 50 4 costs)")
    for seconds in 4 300; do
        note 'a script every %d s: %.2f s of CPU an hour, and %.0f wake-ups a minute' $seconds \
            "$(calculate "${script[0]} * 3.6 / $seconds")" "$(calculate "${script[1]} * 60 / $seconds")"
    done
}

# Each window has a run of the watch's slower checks, or one run of the script. They take turns, so that
# whatever else the machine does meets all alike.
bench_watch_pause() {
    new_kernel_log
    node_in_service
    checks_as_script /tmp/check.sh
    compile benches/pause.c -O2 -pthread
    for _ in {1..5}; do
        start watch nodegate watch
        sleep 3
        ./pause 30
        halt watch
        { sleep 15 && /tmp/check.sh >/dev/null; } &
        ./pause 30
        ./pause 30
    done | paste -d ' ' - - - >pauses
    row 'Longest pause, against a script' ms pauses 1 3
    row '  against nothing but Slurm' ms pauses 1 5
    row '  all pauses in 30 s' ms pauses 2 6
}

# The mount is the slowest of the checks, and its server logs a line for each request.
bench_watch_memory() {
    node_in_service 'watch_interval = "1ms"'
    : >/var/log/lab/server
    expect 0 . nodegate check --only mount
    local each looks
    each=$(wc -l </var/log/lab/server)
    start watch nodegate watch
    for looks in 1000 10000 100000; do
        until (($(wc -l </var/log/lab/server) >= each * looks)); do sleep 1; done
        note '%.2f MB resident after %d looks at each check' "$(megabytes Rss "${pids[watch]}")" $looks
    done
}
