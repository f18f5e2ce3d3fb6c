# fleet --since, on a real slurmdbd.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # jq has variables too; the lab shares ours.

# shellcheck source=tests/lab/accounting.sh
source /src/tests/lab/accounting.sh

# ranking_is FILTER [PERIOD]
ranking_is() { expect_json "$1" on_head nodegate fleet --since "${2:-7d}" --json; }

n1_has_no_open_event() { not has_event 'n1\|[^|]*\|Unknown'; }

# Events count in whole seconds, so a return and the next drain must not share one.
back_in_service() {
    eventually node_is IDLE
    eventually n1_has_no_open_event
    sleep 1
}

test_a_drain_counts_once_through_rewording_a_restart_and_a_reboot() {
    watch_config drain '[[file]]' 'name = "a"' 'path = "/tmp/a"' '[[file]]' 'name = "b"' 'path = "/tmp/b"'
    touch a b
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    SLURM_CONF_LINES=$'RebootProgram=/usr/local/bin/reboot-node\nResumeTimeout=120'
    start_cluster_with_accounting
    boot_and_watch
    expect 0 'has no drain by nodegate and no crash' on_head nodegate fleet --since 7d
    long_job
    rm a
    eventually node_has FAIL
    touch finish
    eventually has_event 'nodegate: a: '
    eventually node_is 'IDLE\+DRAIN'
    rm b
    eventually has_event 'nodegate: a, b: '
    # With another node, slurmdbd ends all events and the controller sends them again.
    sed -i '$i NodeName=n2 NodeAddr=192.0.2.12' /etc/head/slurm.conf
    restart_controller
    eventually has_event 'nodegate: a, b: .*nodegate: a, b: '
    eventually node_is 'IDLE\+DRAIN'
    ranking_is '.drains == 1 and .reboots == 0 and .nodes[0].drained'
    halt watch
    scontrol_reboot
    eventually has_event 'reboot issued'
    touch a b
    start_gated_slurmd
    start watch nodegate watch
    back_in_service

    on_head scontrol update NodeName=n1 State=DRAIN Reason='fan; not nodegate: a: b'
    eventually has_event fan
    on_head scontrol update NodeName=n1 State=RESUME
    back_in_service
    eventually is_at_rest
    rm b
    eventually has_event 'nodegate: b: '
    ranking_is '(.nodes | length) == 1 and (.nodes[0] | .node == "n1" and .drains == 2 and .reboots == 1
        and .crashes == 0 and .drained and .checks == {a: 1, b: 2} and (.last_cause | startswith("b: ")))'
}

test_a_crash_counts_once_under_slurms_reason_or_ours() {
    start_cluster_with_accounting
    start_slurmd
    eventually node_is IDLE
    unplanned_boot
    start_slurmd
    eventually has_event 'Node unexpectedly rebooted'
    ranking_is '.nodes == [{node: "n1", drains: 0, out_of_service_ms: 0, drained: false, crashes: 1,
        reboots: 0, checks: {}, last_cause: null}]'
    on_head scontrol update NodeName=n1 State=RESUME
    back_in_service
    unplanned_boot
    start_gated_slurmd --set rdma.ports=1 --timeout 2
    eventually has_event 'nodegate: rdma: .*; unexpectedly rebooted'
    eventually logged slurmd 'slurmd started'
    ranking_is '.crashes == 2 and .drains == 1 and (.nodes[0].last_cause | test("rebooted") | not)'
}

# past_events CLUSTER QUERY: the query gives the node, the hours since its start and its end, and the reason.
past_events() {
    in_database "USE slurm_acct_db; INSERT INTO $1_event_table (node_name, time_start, time_end, state, reason)
        WITH past (node, began, ended, reason) AS ($2)
        SELECT node, UNIX_TIMESTAMP() - began * 3600, UNIX_TIMESTAMP() - ended * 3600, 514, reason FROM past"
}

test_the_period_the_cluster_and_the_reasons_are_read_exactly() {
    start_cluster_with_accounting
    on_head sacctmgr --immediate add cluster other
    past_events other "VALUES ('gpu001', 5, 4, 'nodegate: gpu: of another cluster')"
    past_events lab "VALUES ('gpu017', 100, 98, 'nodegate: gpu: 7 of 8 GPUs'),
        ('gpu017', 98, 97, 'nodegate: gpu: 7 of 8 GPUs : reboot issued'),
        ('gpu017', 50, 49, 'nodegate: rails: 7 of 8 ports active'),
        ('gpu017', 9, 8, 'nodegate: gpu: 7 of 8 GPUs [waits for a person]; unexpectedly rebooted'),
        ('gpu002', 30, 18, 'nodegate: mount:/scratch: not mounted'),
        ('cpu104', 20, 19, 'Node unexpectedly rebooted'),
        ('cpu001', 500, 490, 'nodegate: munge: three weeks ago')"
    local any_time='s/^Since [0-9TZ:-]*:/Since:/'
    diff <(fenced docs/fleet.md ranking | sed "1d; $any_time") <(on_head nodegate fleet --since 7d | sed "$any_time")
    ranking_is '[.nodes[].node] == ["gpu017", "gpu002", "cpu001", "cpu104"]' 28d
    # The drain of gpu002 began before this period.
    ranking_is '.nodes[] | select(.node == "gpu002") | .drains == 1 and .out_of_service_ms <= 6 * 3600000
        and .out_of_service_ms > 5 * 3600000' 24h
    local zone
    for zone in EAST-14 WEST+12; do
        expect_json '[.nodes[].out_of_service_ms] == [3600000]' on_head "${AS_NOBODY[@]}" \
            env TZ=$zone SLURM_TIME_FORMAT=relative SLURM_CLUSTERS=other nodegate fleet --since 10h --json
    done

    local forged="$EPOCHSECONDS|Unknown|n9|514|nodegate: c: d"
    on_head scontrol update NodeName=n1 State=DRAIN Reason=$'nodegate: a: it\'s \e[2J|\n'"$forged"
    eventually has_event n9
    ranking_is '[.nodes[] | [.node, .last_cause]] == [["n1", "a: it'\''s \\u{1b}[2J|\\n'"$forged"'"]]' 1h

    past_events lab "SELECT CONCAT('big', node.seq), drain.seq * 10 - part.seq, drain.seq * 10 - part.seq - 1,
        CONCAT('nodegate: gpu: ', REPEAT(part.seq, 200))
        FROM seq_1_to_5000 node, seq_1_to_5 drain, seq_0_to_1 part"
    ranking_is '[.nodes[] | select(.drains == 5 and .out_of_service_ms == 10 * 3600000)] | length == 5000'
    expect 0 '25005 drains.* on 5004 nodes.*all nodes are in --json' on_head nodegate fleet --since 7d
}

test_accounting_that_cannot_be_read_is_never_shown_as_no_drains() {
    refuses() { expect 3 "^[^{]*cannot read Slurm's accounting: $1[^{]*$" on_head "${@:2}" nodegate fleet --since 7d --json; }
    write_slurm_conf
    refuses 'this cluster has no accounting'
    expect 2 'the period is "soon", expected' on_head nodegate fleet --since soon
    expect 2 'the period must be' on_head nodegate fleet --since 0
    start_accounting
    refuses 'slurmdbd has no record of this cluster'
    start_slurmctld
    eventually has_event 'Cluster Registered'
    ranking_is '.nodes == [] and .period_ms == 7 * 86400000'
    stop slurmdbd
    refuses 'slurmdbd cannot be reached: .*Connection refused'
    start_slurmdbd PrivateData=events
    refuses 'permission denied: with PrivateData=events' "${AS_NOBODY[@]}"
    ranking_is '.nodes == []'
    stop mariadbd
    refuses 'slurmdbd cannot reach its database'
    rm /usr/bin/sacctmgr
    refuses 'cannot run sacctmgr'
}
