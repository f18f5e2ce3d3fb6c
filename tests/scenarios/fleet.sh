# validate, fleet and release, conf.d and the selectors. The power cut is in storm.sh.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

as_user() { on_head "${AS_NOBODY[@]}" "$@"; }

test_validate_agrees_with_check_for_each_kind_of_selector() {
    least_slurm_conf 'NodeName=gpu07 NodeHostname=n1 Feature=ib' 'NodeName=cpu1' 'NodeSet=fast Feature=ib' \
        'NodeSet=slow Nodes=cpu1' 'PartitionName=batch Nodes=fast' 'PartitionName=debug Nodes=cpu1'
    mkdir /etc/nodegate/conf.d
    local count=0 selector
    for selector in nodes={'gpu[01-08]',n1,'gpu*','g??07',ALL,fast,cpu1,'c*',slow} partition={batch,'b*',ALL,debug}; do
        count=$((count + 1))
        printf '[[file]]\nname = "%s"\npath = "/"\n%s = "%s"\n' "$selector" "${selector%=*}" "${selector#*=}" \
            >"/etc/nodegate/conf.d/$count.toml"
    done
    printf '%s\n' '[gres]' 'nodes = "slow"' '[munge]' 'nodes = "fast"' 'required = false' \
        '[[override]]' 'partition = "batch"' 'only = "file,gres,munge,node"' >"$CONFIG"
    nodegate validate --node gpu07 --json | jq -c '[.checks[] | [.name, .source]]' >listed
    { nodegate check --json || true; } | jq -c '[.checks[] | select(.message | test("is not among") | not) | [.name, .source]]' >run
    # Where a table is for other nodes, check shows that table in place of an automatic check with no news.
    diff <(jq -c 'map(select(.[0] != "gres"))' listed) <(jq -c 'map(select(.[0] != "gres"))' run)
    expect_json 'length == 12 and any(. == ["gres", "slurm"]) and all(.[0] | test("cpu1|c\\*|slow|debug") | not)' cat listed
}

test_validate_runs_nothing_and_finds_a_list_that_matches_no_node() {
    write_slurm_conf
    printf '[command]\nrun = ["touch", "/tmp/ran"]\nnodes = "n*"\n' >"$CONFIG"
    expect 0 'n1 would check.*command +command +/etc/nodegate/nodegate.toml:1' as_user nodegate validate --node n1
    expect 0 'valid' on_head nodegate validate
    not test -e /tmp/ran
    expect 2 'no node named "n2"' on_head nodegate validate --node n2
    expect 0 'not verified, since there is no slurm.conf' nodegate validate
    sed -i 's/n\*/gpu*/' "$CONFIG"
    expect 2 'nodegate.toml:3:1: nodes: "gpu\*" matches no node' as_user nodegate validate
    expect_json '.valid == false and (.errors | length == 1)' on_head nodegate validate --json
    echo MaxNodeCount=8 >>/etc/head/slurm.conf
    expect 0 'warning: .*unless it is for dynamic nodes' on_head nodegate validate
}

test_validate_warns_of_what_keeps_a_cure_from_working() {
    write_slurm_conf
    printf '%s\n' 'max_faults = 3' '[[override]]' 'partition = "main"' 'cure = "reboot"' >"$CONFIG"
    expect 0 'warning: .*nodegate.toml:4:1: cure: slurm.conf has no RebootProgram.*ResumeTimeout=60 .* 600 or more' \
        as_user nodegate validate
    expect 0 'RebootProgram and ResumeTimeout are not verified' nodegate validate
    printf '%s\n' RebootProgram=/sbin/reboot ResumeTimeout=600 >>/etc/head/slurm.conf
    expect_json '.warnings == []' on_head nodegate validate --json
    sed -i '/^PartitionName/s/$/ ResumeTimeout=300/' /etc/head/slurm.conf
    expect_json '.warnings | length == 1 and (.[0] | test("ResumeTimeout=300 "))' on_head nodegate validate --node n1 --json
    expect_json '.valid and (.warnings | length == 2 and all(test("(cure|max_faults): has no effect")))' \
        on_head nodegate validate --set watch=report --json
}

test_the_ownership_rule_covers_conf_d_and_overrides() {
    mkdir /etc/nodegate/conf.d
    local file=/etc/nodegate/conf.d/site.toml table
    for table in $'[command]\nrun = ["touch", "/tmp/ran"]' $'[[override]]\nnodes = "ALL"\nslurmd_path = "/tmp/x"'; do
        echo "$table" >$file
        chown nobody $file
        expect 2 'site.toml:[23]:1: .*refusing to run a program as root' nodegate check
        expect 2 'refusing to run a program' nodegate validate
        expect 0 'warning: .*refusing to run a program' nodegate validate --config $file
    done
    not test -e /tmp/ran
    echo '[clock]' >$file
    expect 0 valid nodegate validate
}

test_a_configless_node_takes_its_partitions_override_and_check_once_it_has_fetched() {
    printf '%s\n' 'timeout = "1h"' '[rdma]' 'partition = "main"' '[[override]]' 'partition = "main"' 'timeout = 2' \
        'on_timeout = "fail"' >"$CONFIG"
    start_controller
    start hold nodegate hold
    eventually logged hold 'controller waiting'
    start_dns
    write_resolv_conf
    expect_end hold 1
    logged hold 'taking the overrides'
    logged hold 'slurmd must not start.*rdma: 0 of 1'
}

test_a_node_that_gets_its_name_late_takes_its_override() {
    printf '%s\n' 'auto = false' 'timeout = "1h"' '[rdma]' '[[override]]' 'nodes = "n*"' 'timeout = 1' \
        'on_timeout = "proceed"' >"$CONFIG"
    hostname localhost
    start hold nodegate hold
    eventually logged hold 'rdma waiting'
    throughout 2 is_running hold
    hostname n1
    expect_end hold 0
}

# held_node [CONFIG_LINES...]
held_node() {
    printf '%s\n' "$@" '[rdma]' >"$CONFIG"
    start_cluster
    on_head scontrol update NodeName=n1 Comment='rack 4'
    start_gated_slurmd
    start watch nodegate watch
}

test_only_an_administrator_may_release_and_the_status_says_who() {
    held_node
    eventually comment_is 'nodegate: rdma: * (since 2*Z) | rack 4'
    expect 0 'Of 1 nodes?: 1 held.*rdma: 1 held, the longest for [0-9]+s.*n1' as_user nodegate fleet
    expect 3 'permission denied: only root, SlurmUser or an administrator' as_user nodegate release n1
    expect 2 'no node named n2; none was released' on_head nodegate release 'n[1-2]'
    expect 2 'never closed' on_head nodegate release 'n[1'
    comment_is 'nodegate: rdma: *'
    expect_json '.released == "n1" and .count == 1' on_head env SUDO_USER=ada nodegate release n1 --json
    eventually is_at_rest
    expect 0 '^n1$' on_head srun --quiet hostname
    eventually comment_is 'nodegate: rdma: let through: * (only a warning) | rack 4'
    expect 1 'released by ada' nodegate status
    expect 0 'Left as they are.*: n1' on_head nodegate release n1
}

test_a_released_node_is_drained_again_only_after_its_check_has_passed() {
    held_node 'timeout = 1' 'watch = "drain"' watch_{interval,grace,settle}=1
    for _ in 1 2; do
        eventually node_has DRAIN
        eventually says '1 drained' on_head nodegate fleet
        on_head nodegate release n1
        eventually node_is IDLE
        eventually says 'not drained for: rdma' nodegate status
        throughout 3 node_is IDLE
        rdma_port mlx5_0 ACTIVE
        eventually not says 'not drained for' nodegate status
        rdma_port mlx5_0 DOWN
    done
    eventually node_has DRAIN
    eventually comment_is 'rack 4'
}

test_a_crashed_node_that_is_ready_waits_for_a_person() {
    idle_node_without_slurmd
    unplanned_boot
    printf 'timeout = 1\n[rdma]\n' >"$CONFIG"
    start_gated_slurmd
    start watch nodegate watch
    eventually node_has DRAIN
    rdma_port mlx5_0 ACTIVE
    eventually says '1 ready but waiting for a person.*ready: 1 waiting' on_head nodegate fleet
    on_head nodegate release n1
    eventually node_is IDLE
}

test_disable_ends_a_hold_and_a_watch_that_are_under_way() {
    held_node 'watch = "drain"'
    eventually comment_is 'nodegate: rdma*'
    touch /etc/nodegate/disable
    expect_end watch 0
    expect 0 '^n1$' on_head srun --quiet hostname
    comment_is 'rack 4'
}

test_text_from_a_comment_stays_text() {
    start_controller
    on_head scontrol update NodeName=n1 Comment=$'nodegate: a\e[2J"b: \e]0;x\a\\ \xff\r | site'
    on_head nodegate fleet >shown
    expect 1 '^$' grep -P '[\x00-\x09\x0b-\x1f]' shown
    expect_json '.groups[0] | .check == "a\\u{1b}[2J\"b" and .nodes == "n1"' on_head nodegate fleet --json
    stop slurmctld
    expect 3 "cannot read the nodes' records" on_head nodegate fleet
}

test_a_sites_comment_survives_a_release_byte_for_byte() {
    start_controller
    on_head scontrol update NodeName=n1 Comment=$'nodegate: a: b | caf\xe9\n   Owner=x' Extra=1
    on_head nodegate release n1
    on_head scontrol --oneliner show node n1 >record
    expect 0 '^1$' env LC_ALL=C grep -Pzc 'Comment=nodegate: released by root at \S+ \| caf\xe9\n   Owner=x Extra=1' record
}

comment_of() { on_head sinfo --noheader --nodes="$1" --Format=Comment:0; }

test_a_release_has_the_controllers_time_from_before_its_first_read() {
    late_clock 86400 -DCLOCK_GETTIME
    start_controller
    on_head scontrol update NodeName=n1 Comment='nodegate: a: b'
    before_scontrol '*show node*' '[[ -e /tmp/read-at ]] || { LD_PRELOAD= date +%s >/tmp/read-at && sleep 2; }'
    # So that the time of the controller's start would not do.
    sleep 3
    local began=$EPOCHSECONDS stamp
    on_head "${SKEWED[@]}" nodegate release n1
    stamp=$(date +%s --date="$(comment_of n1 | sed 's/.* at //')")
    ((began - 1 <= stamp && stamp <= $(</tmp/read-at))) || fail "the request says $(comment_of n1)"
}

# before_scontrol PATTERN LINES...: these run ahead of each scontrol whose arguments match.
before_scontrol() {
    mv /usr/bin/scontrol /usr/lib/scontrol
    script /usr/bin/scontrol "if [[ \$* == ${1// /\\ } ]]; then" "${@:2}" 'fi' 'exec /usr/lib/scontrol "$@"'
}

# marked_racks COUNT: each has ten nodes that show a cause, and a comment of its own. Rack 1 is
# c[10-19]. As cloud nodes, they are not pinged.
marked_racks() {
    local rack
    SLURM_CONF_LINES+=$'\nPrivateData=cloud\n'"NodeName=c[10-${1}9] State=CLOUD"
    start_controller
    for ((rack = 1; rack <= $1; rack++)); do
        on_head scontrol update "NodeName=c[${rack}0-${rack}9]" "Comment=nodegate: a: b | rack $(printf %03d $rack)"
    done
}

test_a_large_release_keeps_what_changes_while_it_is_written() {
    marked_racks 100
    before_scontrol 'update*' 'mkdir /tmp/once 2>/dev/null &&' \
        '/usr/lib/scontrol update NodeName=c20,c1000 Comment=healed &&' \
        '/usr/lib/scontrol update NodeName=c21,c1001 Comment="nodegate: a: b | ask Ada"'
    on_head nodegate release 'c[10-1009]' --json >report
    expect 0 '^healed$' comment_of c20,c1000
    expect 0 '^nodegate: released by root at [^ ]+ \| ask Ada$' comment_of c21,c1001
    expect 0 '^nodegate: released by root at [^ ]+ \| rack 100$' comment_of c1002
    expect_json '.count == 998 and .untouched == "c[20,1000]"' cat report
}

test_a_release_that_the_controller_stalls_says_how_far_it_got() {
    SLURM_CONF_LINES=MessageTimeout=5
    marked_racks 30
    before_scontrol 'update*rack 027' "kill -STOP ${pids[slurmctld]}"
    expect 3 'Released c\[10-269\]\..*Perhaps released.*: c\[270-279\]\..*Not released: c\[280-309\]\.' \
        on_head nodegate release 'c[10-309]'
    logged last 'error: the release is not complete: .*(timed out|Unable to contact)'
    kill -CONT "${pids[slurmctld]}"
    expect_json '.groups | map(.nodes) | . == ["c[10-269]", "c[270-309]"] or . == ["c[10-279]", "c[280-309]"]' \
        on_head nodegate fleet --json
}

test_a_release_whose_controller_dies_says_so_in_json() {
    SLURM_CONF_LINES=MessageTimeout=5
    marked_racks 3
    before_scontrol 'update*rack 002' "kill -KILL ${pids[slurmctld]}"
    expect 3 'the release is not complete' on_head sh -c 'nodegate release "c[10-39],n1" --json >report'
    expect_json '[.released, .count, .unconfirmed, .remaining, .untouched] == ["c[10-19]", 10, "c[20-29]", "c[30-39]", "n1"]
        and (.error | length > 0)' cat report
}

test_a_release_of_20000_names_that_make_no_ranges() {
    SLURM_CONF_LINES=$'PrivateData=cloud\nNodeName=r[1-20000]n[1] State=CLOUD'
    start_controller
    on_head scontrol update 'NodeName=r[1-20000]n[1]' Comment='nodegate: a: b'
    on_head nodegate release 'r[1-20000]n1' --json >report
    expect_json '.count == 20000' cat report
    on_head nodegate fleet --json >shown
    expect_json '.groups | map([.check, .count]) == [["released", 20000]]' cat shown
    # No shell could pass this list as an argument.
    jq -r '.groups[0].nodes' shown >list
    expect_json '.count == 20000' on_head nodegate release - --json <list
}

test_a_release_is_refused_where_slurmds_start_would_lift_an_operators_down() {
    SLURM_CONF_LINES=ReturnToService=2
    held_node
    eventually comment_is 'nodegate: rdma: *'
    on_head scontrol update NodeName=n1 State=DOWN Reason='bad DIMM'
    expect 1 'Refused.*n1: bad DIMM' on_head nodegate release n1
    expect_json '.count == 0 and .refused == {"bad DIMM": "n1"}' on_head nodegate release n1 --json
    comment_is 'nodegate: rdma: *'
    reason_is 'bad DIMM'
    is_unregistered

    # A drain outlasts the registration.
    on_head scontrol update NodeName=n1 State=DRAIN Reason='bad DIMM'
    expect 0 'Released n1.*may stay out of service.*n1: bad DIMM' on_head nodegate release n1
    eventually is_registered
    eventually node_is 'IDLE\+DRAIN'
    reason_is 'bad DIMM'
}

test_a_release_shows_the_reason_that_keeps_a_node_out() {
    held_node
    eventually comment_is 'nodegate: rdma: *'
    on_head scontrol update NodeName=n1 State=DOWN Reason=$'bad \e[2J"DIMM'
    expect_json '.released == "n1" and .kept_out == {"bad \\u{1b}[2J\"DIMM": "n1"}' on_head nodegate release n1 --json
    eventually is_registered
    eventually comment_is 'nodegate: rdma: let through: * | rack 4'
    node_has DOWN
}

test_a_release_shows_slurms_reason_too() {
    NODE_KEYS+=' RealMemory=99999999'
    start_cluster
    start_slurmd
    eventually reason_is 'Low RealMemory*'
    on_head scontrol update NodeName=n1 Comment='nodegate: a: b'
    expect 0 'Released n1.*may stay out of service.*n1: Low RealMemory' on_head nodegate release n1
}

test_fleet_groups_by_the_names_that_come_first() {
    marked_racks 2
    on_head scontrol update 'NodeName=c[10-19]' Comment='nodegate: nhc, mount:/scratch: bad; gpu: quoted; mount:/scratch: hung'
    on_head scontrol update 'NodeName=c[20-29]' Comment='nodegate: mount:/scratch, mount:/ho...'
    expect_json '.groups | map([.check, .nodes, .example]) ==
        [["mount:/scratch", "c[10-29]", "hung"], ["nhc", "c[10-19]", "bad; gpu: quoted"]]' on_head nodegate fleet --json
}
