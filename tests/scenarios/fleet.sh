# validate, fleet and release, conf.d and the selectors. The power cut is in storm.sh.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

CONFIG=/etc/nodegate/nodegate.toml

as_user() { on_head "${AS_NOBODY[@]}" "$@"; }

test_validate_agrees_with_check_for_each_kind_of_selector() {
    printf '%s\n' 'NodeName=gpu07 NodeHostname=n1 Feature=ib' 'NodeName=cpu1' 'NodeSet=fast Feature=ib' \
        'NodeSet=slow Nodes=cpu1' 'PartitionName=batch Nodes=fast' 'PartitionName=debug Nodes=cpu1' >/etc/slurm/slurm.conf
    mkdir /etc/nodegate/conf.d
    local count=0 selector
    for selector in nodes={'gpu[01-08]',n1,'gpu*','g??07',ALL,fast,cpu1,'c*',slow} partition={batch,'b*',ALL,debug}; do
        count=$((count + 1))
        printf '[[file]]\nname = "%s"\npath = "/"\n%s = "%s"\n' "$selector" "${selector%=*}" "${selector#*=}" \
            >"/etc/nodegate/conf.d/$count.toml"
    done
    printf '%s\n' '[gres]' 'nodes = "slow"' '[munge]' 'nodes = "fast"' 'required = false' \
        '[[override]]' 'partition = "batch"' 'only = "file,gres,munge,node"' >$CONFIG
    nodegate validate --node gpu07 --json | jq -c '[.checks[] | [.name, .source]]' >listed
    { nodegate check --json || true; } | jq -c '[.checks[] | select(.message | test("is not among") | not) | [.name, .source]]' >run
    # Where a table is for other nodes, check shows that table in place of an automatic check with no news.
    diff <(jq -c 'map(select(.[0] != "gres"))' listed) <(jq -c 'map(select(.[0] != "gres"))' run)
    expect_json 'length == 12 and any(. == ["gres", "slurm"]) and all(.[0] | test("cpu1|c\\*|slow|debug") | not)' cat listed
}

test_validate_runs_nothing_and_finds_a_list_that_matches_no_node() {
    write_slurm_conf
    printf '[command]\nrun = ["touch", "/tmp/ran"]\nnodes = "n*"\n' >$CONFIG
    expect 0 'n1 would check.*command +command +/etc/nodegate/nodegate.toml:1' as_user nodegate validate --node n1
    expect 0 'valid' on_head nodegate validate
    not test -e /tmp/ran
    expect 2 'no node named "n2"' on_head nodegate validate --node n2
    expect 0 'not verified, since there is no slurm.conf' nodegate validate
    sed -i 's/n\*/gpu*/' $CONFIG
    expect 2 'nodegate.toml:3:1: nodes: "gpu\*" matches no node' as_user nodegate validate
    expect_json '.valid == false and (.errors | length == 1)' on_head nodegate validate --json
    echo MaxNodeCount=8 >>/etc/head/slurm.conf
    expect 0 'warning: .*unless it is for dynamic nodes' on_head nodegate validate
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
        'on_timeout = "fail"' >$CONFIG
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
        'on_timeout = "proceed"' >$CONFIG
    hostname localhost
    start hold nodegate hold
    eventually logged hold 'rdma waiting'
    throughout 2 is_running hold
    hostname n1
    expect_end hold 0
}

# held_node [CONFIG_LINES...]
held_node() {
    printf '%s\n' "$@" '[rdma]' >$CONFIG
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
    expect_end watch 0
    expect 0 '^n1$' on_head srun --quiet hostname
    comment_is 'rack 4'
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
    comment_is 'rack 4'
}

test_a_crashed_node_that_is_ready_waits_for_a_person() {
    idle_node_without_slurmd
    new_boot
    printf 'timeout = 1\n[rdma]\n' >$CONFIG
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
