# Many nodes boot at once. `make bench` plays this with 200, and a scenario with a few.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

# shellcheck source=benches/table.sh
source /src/benches/table.sh
# shellcheck source=tests/lab/fleet.sh
source /src/tests/lab/fleet.sh

# All nodes share this machine's cores.
# shellcheck disable=SC2034 # `eventually` uses it.
PATIENCE=120

# fabric COUNT STATE
fabric() {
    local node
    rdma_port mlx5_0 "$2"
    for ((node = 1; node <= $1; node++)); do
        cp -r /sys/class/infiniband{,_verbs} "/fleet/n$node/class/"
    done
}

# boot_fleet COUNT [PAUSE]
boot_fleet() {
    local node
    for ((node = 1; node <= $1; node++)); do
        boot_node $node gated
        [[ ! ${2:-} ]] || sleep "$2"
    done
}

has_everyone_said() { (($({ grep -l "$2" /fleet/*/log || true; } | wc -l) == $1)); }

# Shows how evenly the nodes' DNS queries come, in tenths of a second.
watch_retries() {
    local counters before=0 last=0 end=$((SECONDS + $2))
    start_on_head bystander sleep "$(($2 + 5))"
    while sleep 0.1 && ((SECONDS < end)); do
        read -ra counters < <(grep '^Udp: [0-9]' "/proc/${pids[bystander]}/net/snmp")
        ((last == 0)) || echo "$(((counters[1] + counters[2] - before) * 1000000 / (${EPOCHREALTIME/./} - last)))"
        before=$((counters[1] + counters[2])) last=${EPOCHREALTIME/./}
    done >rates
    note 'DNS queries a second in the outage: %.2f a node; the busiest tenth of a second had %.1f times the median' \
        "$(calculate "$(awk '{ sum += $1 } END { print sum / NR }' rates) / $1")" \
        "$(calculate "$(percentile 100 1 rates) / ($(percentile 50 1 rates) + 1)")"
}

show_a_straggler() {
    local missing
    mapfile -t missing < <(comm -13 <(registrations | cut -d ' ' -f 1 | sort) <(basename -a /fleet/* | sort))
    rm /var/log/lab/*
    cp "/fleet/${missing[0]}/log" /var/log/lab/
    grep -w "${missing[0]}" "$CONTROLLER_LOG" >/var/log/lab/slurmctld || true
    on_head scontrol show node "${missing[0]}" >/var/log/lab/record
    fail "never registered: ${missing[*]}"
}

# all_are_in_service COUNT [SINCE]: and none was drained on the way.
all_are_in_service() {
    (eventually have_registered "$1") 2>/dev/null || show_a_straggler
    [[ ! ${2:-} ]] || note 'all %d registered, the last %.1f s after the cause was gone' "$1" \
        "$(calculate "$(registrations | cut -d ' ' -f 2 | sort | tail -n 1) - $2")"
    eventually has_everyone_said "$1" 'the node is in service'
    calls_of() { calculate "$(calls_so_far "$2") / $1"; }
    note 'calls a node: %.2f writes, %.2f reads of all nodes, %.2f of one, %.2f of partitions, %.2f fetches' \
        "$(calls_of "$1" REQUEST_UPDATE_NODE)" "$(calls_of "$1" REQUEST_NODE_INFO)" \
        "$(calls_of "$1" REQUEST_NODE_INFO_SINGLE)" "$(calls_of "$1" REQUEST_PARTITION_INFO)" \
        "$(calls_of "$1" REQUEST_CONFIG)"
    expect 0 "^$1 idle \(null\)$" on_head sinfo --noheader --Format='Nodes:0 ,StateComplete:0 ,Comment:0'
    not grep -i 'state set to DRAIN' "$CONTROLLER_LOG"
}

ready_nodes() {
    echo "$1 ready nodes, five a second"
    start_fleet "$1"
    start_dns
    local queries
    queries=$(datagrams_at_head)
    boot_fleet "$1" 0.2
    all_are_in_service "$1"
    note "%.1f DNS queries a node, with slurmd's own" "$(calculate "($(datagrams_at_head) - $queries) / $1")"
}

# calls_so_far RPC
calls_so_far() { on_head sdiag | sed -n "s/.*$1 .* count:\([0-9]*\).*/\1/p" | grep . || echo 0; }

# has_lines COUNT PATTERN
has_lines() { (($(grep -Ec "$2" || true) == $1)); }

are_all_marked() { on_head sinfo --noheader --Node --Format=Comment:20 | has_lines "$1" '^nodegate: rdma'; }

# held_nodes_only_read COUNT SECONDS
held_nodes_only_read() {
    eventually are_all_marked "$1"
    local reads writes began=$EPOCHREALTIME
    reads=$(calls_so_far REQUEST_NODE_INFO_SINGLE) writes=$(calls_so_far REQUEST_UPDATE_NODE)
    sleep "$2"
    reads=$(($(calls_so_far REQUEST_NODE_INFO_SINGLE) - reads)) writes=$(($(calls_so_far REQUEST_UPDATE_NODE) - writes))
    note 'while held and nothing changes: %.2f reads a node in 10 s, and %d writes in all' \
        "$(calculate "$reads / $1 * 10 / ($EPOCHREALTIME - $began)")" "$writes"
    ((writes == 0)) || fail "$writes writes, though nothing changed"
}

# late_dns COUNT SECONDS: and the fabric is later still.
late_dns() {
    echo "$1 nodes at once; DNS is $2 s late, and the fabric $((2 * $2)) s more"
    echo '[rdma]' >/etc/nodegate/nodegate.toml
    start_fleet "$1"
    fabric "$1" INIT
    boot_fleet "$1"
    eventually has_everyone_said "$1" 'controller waiting'
    sleep $(($2 / 4))
    watch_retries "$1" $(($2 * 3 / 4))
    start_dns
    sleep "$2"
    held_nodes_only_read "$1" "$2"
    local since=$EPOCHREALTIME
    fabric "$1" ACTIVE
    all_are_in_service "$1" "$since"
}

# controller_outage COUNT TIMEOUT
controller_outage() {
    echo "$1 nodes at once; the controller is away for longer than their timeout of $2 s"
    echo "timeout = $2" >/etc/nodegate/nodegate.toml
    start_fleet "$1"
    start_dns
    stop slurmctld
    boot_fleet "$1"
    sleep $(($2 / 2))
    watch_retries "$1" $(($2 / 2))
    eventually has_everyone_said "$1" "not this node's fault"
    start_slurmctld
    all_are_in_service "$1" "$EPOCHREALTIME"
}

# nodes_are COUNT PATTERN: so many have a state and a reason that match.
nodes_are() { on_head sinfo --noheader --Node --Format='StateComplete:0 ,Reason:0' | has_lines "$@"; }

jobs_are() { (($(on_head squeue --noheader --states="$2" | wc -l) == $1)); }

# shared_filesystem COUNT [CONFIG_LINES...]: every node has a job, and as many more are queued.
shared_filesystem() {
    echo "$1 busy nodes; their shared filesystem hangs, and comes back"
    printf '%s\n' "${@:2}" '[mount]' 'path = "/shared"' >/etc/nodegate/nodegate.toml
    fuse_mount server /shared answer
    start_fleet "$1"
    start_dns
    boot_fleet "$1" 0.2
    eventually nodes_are "$1" '^idle '
    # A job that polled would take the cores from the nodes.
    mkfifo /tmp/finish
    exec 9<>/tmp/finish
    on_head sbatch --quiet --array="1-$((2 * $1))" --output=/dev/null --wrap 'read -r _ </tmp/finish' 9<&-
    eventually jobs_are "$1" RUNNING

    local began=$SECONDS
    kill -STOP "${pids[server]}"
    eventually nodes_are "$1" '(drain|fail).* nodegate: mount: /shared is hung'
    note 'all drained after %d s' $((SECONDS - began))
    seq "$1" >&9
    eventually jobs_are "$1" COMPLETED
    jobs_are 0 RUNNING
    eventually nodes_are "$1" 'drain.* nodegate'

    began=$SECONDS
    kill -CONT "${pids[server]}"
    PATIENCE=240 eventually nodes_are 0 'drain|fail'
    note 'all returned after %d s' $((SECONDS - began))
    seq "$1" >&9
    eventually jobs_are $((2 * $1)) COMPLETED
    note '%d writes, and all %d jobs completed' "$(calls_so_far REQUEST_UPDATE_NODE)" $((2 * $1))
    (($(calls_so_far REQUEST_UPDATE_NODE) == 3 * $1)) || fail 'not three writes a node'
    not grep -i requeue "$CONTROLLER_LOG"
}

# fleet_has JQ_FILTER
fleet_has() { [[ $(on_head nodegate fleet --json | jq "$1") == true ]]; }

# bad_push COUNT [CONFIG_LINES...]: a check with a misspelt program reaches every running node, twice.
bad_push() {
    echo "$1 running nodes; a bad check is pushed and taken back, and then left in place"
    local began=$SECONDS table=('[[command]]' 'name = "site"' 'run = ["/usr/bin/ture"]')
    push() { printf '%s\n' "$@" >"$CONFIG.new" && mv "$CONFIG.new" "$CONFIG" && began=$SECONDS; }
    push '# The defaults.' "${@:2}"
    start_fleet "$1"
    start_dns
    boot_fleet "$1" 0.2
    eventually nodes_are "$1" '^idle '
    eventually are_all_at_rest "$1"

    push "${@:2}" "${table[@]}"
    eventually fleet_has "[.warned, .groups[].check] == [$1, \"site\"]"
    note 'all showed in fleet after %d s' $((SECONDS - began))
    push '# The defaults.' "${@:2}"
    eventually fleet_has '.groups == []'
    note 'taken back, none showed after %d s' $((SECONDS - began))
    not grep -i 'state set to DRAIN' "$CONTROLLER_LOG"

    push "${@:2}" "${table[@]}"
    PATIENCE=720 eventually fleet_has ".drained == $1"
    note 'left in place, all were drained after %d s' $((SECONDS - began))
    grep -iq 'state set to DRAIN' "$CONTROLLER_LOG"
    began=$SECONDS
    on_head nodegate release --check site >/var/log/lab/release
    eventually nodes_are "$1" '^idle '
    note 'after one release, all were in service in %d s' $((SECONDS - began))
    eventually fleet_has ".warned == $1"
}

are_all_at_rest() { cat /fleet/n*/run/nodegate/status.json | jq .watch.is_record_clear | has_lines "$1" true; }

# power_cut COUNT: of every ten nodes, four lack a filesystem, two the fabric and one its provisioning.
power_cut() {
    echo "$1 nodes after a power cut, with three faults"
    printf '%s\n' 'timeout = "1h"' '[rdma]' 'name = "fabric"' '[mount]' 'name = "scratch"' 'path = "/run/scratch"' \
        '[file]' 'name = "puppet"' 'path = "/run/puppet-done"' >/etc/nodegate/nodegate.toml
    local tenth=$(($1 / 10)) node
    local groups=("n[1-$((4 * tenth))]" "n[$((4 * tenth + 1))-$((6 * tenth))]" "n[$((6 * tenth + 1))-$((7 * tenth))]")
    start_fleet "$1"
    start_dns
    fabric "$1" ACTIVE
    for ((node = 1; node <= $1; node++)); do
        mkdir "/fleet/n$node/run/scratch"
        ((node <= 4 * tenth)) || mount -t tmpfs tmpfs "/fleet/n$node/run/scratch"
        ((node <= 4 * tenth || node > 6 * tenth)) || echo '2: INIT' >"/fleet/n$node/class/infiniband/mlx5_0/ports/1/state"
        ((node > 6 * tenth && node <= 7 * tenth)) || touch "/fleet/n$node/run/puppet-done"
        on_head scontrol update "NodeName=n$node" "Comment=rack $((node / tenth))"
    done
    comments() { on_head sinfo --noheader --Node --Format='NodeList:0 ,Comment:0' | sed 's/nodegate:[^|]*| //'; }
    comments >before
    boot_fleet "$1"

    local outline='[.groups[] | [.check, .nodes]]' others="[\"fabric\", \"${groups[1]}\"], [\"puppet\", \"${groups[2]}\"]"
    eventually have_registered $((3 * tenth))
    eventually fleet_has "$outline == [[\"scratch\", \"${groups[0]}\"], $others]"
    export SLURM_CONF=/etc/head/slurm.conf
    as_documented docs/recipes.md power-cut
    local began=$EPOCHREALTIME
    as_documented docs/recipes.md release
    unset SLURM_CONF
    eventually nodes_are $((7 * tenth)) '^idle '
    note 'all %d released nodes were in service after %.1f s' $((4 * tenth)) "$(calculate "$EPOCHREALTIME - $began")"
    eventually fleet_has "$outline == [[\"scratch\", \"${groups[0]}\"], $others] and .warned == $((4 * tenth))"
    fleet_has ".held == $((3 * tenth))"
    comments | diff before -
}
