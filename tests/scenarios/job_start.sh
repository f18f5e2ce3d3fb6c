# What becomes of a job that meets a bad node.
# shellcheck shell=bash disable=SC2016,SC2154,SC2034 # Jobs expand their own variables; the lab shares ours.

break_rail() { rdma_port mlx5_1 DOWN; }

cure_rail() { rdma_port mlx5_1 ACTIVE; }

is_out_for_job() { reason_is "nodegate: rdma: *mlx5_1* \[at the start of job $1\]*"; }

# The lab waits for 60 s, which is half of Slurm's delay.
moves_to_the_second_node() {
    hooked_nodes "$1"
    break_rail
    submit "$NOTE_NODE"
    eventually job_is 1 COMPLETED
    [[ $(</tmp/ran) == '1 n2' ]]
    is_out_for_job 1
    cure_rail
    eventually node_is IDLE
}

test_a_batch_job_moves_at_once_with_the_programs() {
    moves_to_the_second_node programs
    expect 0 '^nodegate: bad node 1, n1 cannot run the job: rdma: ' job_field 1 admin_comment
}

test_a_batch_job_moves_at_once_with_the_plugin() { moves_to_the_second_node plugin; }

test_with_prolog_flags_alloc() {
    conf_lines PrologFlags=Alloc
    moves_to_the_second_node programs
}

test_with_prolog_flags_contain() {
    conf_lines PrologFlags=Contain
    moves_to_the_second_node plugin
}

test_the_status_the_metrics_and_fleet_show_it() {
    hooked_node programs
    break_rail
    submit true
    eventually is_requeued 1
    expect 1 'not let start: 1\..*The last was at the start of job 1, .*: rdma: ' nodegate status
    expect_json '.jobs | .at_start == 1 and .at_end == 0 and .last.job == 1' nodegate status --json
    grep -x 'nodegate_job_faults_total{boundary="start"} 1' /run/nodegate/nodegate.prom
    promtool check metrics </run/nodegate/nodegate.prom
    expect 0 'rdma: 1 drained.*found at the start of job 1: n1' on_head nodegate fleet
    expect_json '.groups[0].jobs == [{job: 1, boundary: "start", nodes: "n1", count: 1}]' \
        on_head nodegate fleet --json
}

# on_two_nodes [SLURM_CONF_LINES...]: the bad one is n2, so the batch script is not on it.
on_two_nodes() {
    conf_lines "$@"
    hooked_nodes programs
    echo '1: DOWN' >/n2/class/infiniband/mlx5_1/ports/1/state
    submit --nodes=2 "srun sh -c '$NOTE_NODE'"
    eventually is_requeued 1
    eventually node_is IDLE
    expect 0 'Reason=nodegate: rdma: .*at the start of job 1' on_head scontrol show node n2
    not has_run_on 1 n2
    echo '4: ACTIVE' >/n2/class/infiniband/mlx5_1/ports/1/state
    eventually job_is 1 COMPLETED
    has_run_on 1 n2
}

test_a_job_on_two_nodes_of_which_one_is_bad() { on_two_nodes; }

test_a_job_on_two_nodes_with_prolog_flags_alloc() { on_two_nodes PrologFlags=Alloc; }

# Without PrologFlags=Alloc, the srun of Slurm 22.05 would give up on that node.
full_test_a_slow_check_on_the_second_node_with_prolog_flags_alloc() {
    script /usr/local/bin/slow '[[ ! -e /tmp/slow || $(hostname) != n2 ]] || sleep 50'
    conf_lines PrologFlags=Alloc,DeferBatch
    hooked_nodes programs '[command]' 'run = ["/usr/local/bin/slow"]' 'at_job = "start"'
    touch /tmp/slow
    submit --nodes=2 "srun sh -c '$NOTE_NODE'"
    PATIENCE=120 eventually job_is 1 COMPLETED
    has_run_on 1 n2
}

test_a_job_on_two_bad_nodes() {
    conf_lines PrologFlags=Alloc
    hooked_nodes programs
    break_rail
    echo '1: DOWN' >/n2/class/infiniband/mlx5_1/ports/1/state
    submit --nodes=2 "$NOTE_NODE"
    eventually is_requeued 1
    is_out_for_job 1
    cure_rail
    echo '4: ACTIVE' >/n2/class/infiniband/mlx5_1/ports/1/state
    eventually job_is 1 COMPLETED
    [[ $(job_field 1 RestartCnt) == 1 ]]
}

# The last task has the array's own id, which scontrol would take for all of its tasks.
test_only_the_refused_task_of_an_array_is_requeued() {
    hooked_nodes programs
    on_head scontrol update NodeName=n1 State=DRAIN Reason=later
    submit --array=1-2 "$NOTE_NODE; until [ -e /tmp/finish ]; do sleep 0.1; done"
    eventually has_run_on 2 n2
    break_rail
    on_head scontrol update NodeName=n1 State=RESUME
    eventually is_requeued 1_2
    [[ $(job_field 1_1 'State: ,RestartCnt') == 'RUNNING 0' ]]
    touch /tmp/finish
    eventually has_run_on 1 n2
}

test_a_heterogeneous_job_is_requeued_whole() {
    conf_lines PrologFlags=Alloc SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
    hooked_nodes programs
    break_rail
    script /tmp/job 'srun --het-group=1 touch /tmp/has-run'
    on_head sbatch --quiet --output=/dev/null --nodelist=n2 : --nodelist=n1 /tmp/job
    eventually is_requeued 1+1
    is_out_for_job 2
    cure_rail
    eventually test -e /tmp/has-run
}

test_a_job_that_forbids_a_requeue_does_not_run() {
    hooked_node programs
    break_rail
    submit --no-requeue "$NOTE_NODE"
    eventually says 'CANCELLED|FAILED' job_state 1
    is_out_for_job 1
    expect 0 'n1 cannot run the job: rdma: ' job_field 1 admin_comment
    [[ ! -e /tmp/ran ]]
    cure_rail
    eventually node_is IDLE
}

is_told_why() {
    break_rail
    start_on_head user "$@"
    eventually has_ended user
    logged user 'nodegate: n1 cannot run the job: rdma: .*mlx5_1'
    [[ ! -e /tmp/ran ]]
    is_out_for_job 1
    cure_rail
    eventually node_is IDLE
}

test_the_user_of_srun_is_told_why() {
    hooked_node programs
    is_told_why srun sh -c "$NOTE_NODE"
}

test_the_user_of_srun_is_told_why_by_the_plugin() {
    hooked_node plugin
    is_told_why srun sh -c "$NOTE_NODE"
}

test_the_user_of_salloc_is_told_why() {
    conf_lines PrologFlags=Alloc
    hooked_node programs
    is_told_why salloc srun sh -c "$NOTE_NODE"
}

test_a_job_that_meets_bad_node_after_bad_node_is_held() {
    hooked_node programs
    break_rail
    submit "$NOTE_NODE"
    local count
    for count in 1 2 3 4; do
        eventually says "^PENDING $count [1-9]" job_field 1 'State: ,RestartCnt: ,PriorityLong'
        # From the third on, the job sits out Slurm's delay.
        ((count < 3)) || throughout 4 says BeginTime job_field 1 Reason
        on_head scontrol update JobId=1 StartTime=now
        eventually says 'DRAIN' on_head scontrol show node n1
        # The watch would soon drain it again.
        until [[ $(job_field 1 RestartCnt) != "$count" || $(job_state 1) == RUNNING ]]; do
            on_head scontrol update NodeName=n1 State=RESUME 2>/dev/null || true
            sleep 1
        done
    done
    eventually says '^PENDING 5 0$' job_field 1 'State: ,RestartCnt: ,PriorityLong'
    expect 0 'bad node 5, .*held, in case it is what breaks them' job_field 1 admin_comment
    [[ ! -e /tmp/ran ]]
}

test_a_link_that_has_turned_slow_in_the_same_state() {
    hooked_node programs '[rdma]' 'ports = 2' 'min_rate = 400' 'interval = "1h"'
    echo '100 Gb/sec (1X NDR)' >/sys/class/infiniband/mlx5_1/ports/1/rate
    submit true
    eventually is_requeued 1
    reason_is 'nodegate: rdma: *100 Gb/s* \[at the start of job 1\]'
}

test_a_blip_only_delays_the_job() {
    JOB_WAIT=40 hooked_node programs
    break_rail
    submit "$NOTE_NODE"
    eventually says waiting jq .state /run/nodegate/status.json
    eventually pgrep -f nodegate-prolog
    throughout 2 not has_run_on 1 n1
    cure_rail
    eventually job_is 1 COMPLETED
    [[ $(job_field 1 RestartCnt) == 0 ]]
    watch_is '.drains == 0'
}

test_a_broken_config_fails_no_job_and_hides_no_fault() {
    hooked_node programs
    echo '[rdma' >>"$CONFIG"
    submit true
    eventually job_is 1 COMPLETED
    halt watch
    submit true
    eventually job_is 2 COMPLETED
    break_rail
    submit true
    eventually is_requeued 3
    is_out_for_job 3
}

test_a_release_lets_jobs_start() {
    hooked_node programs
    break_rail
    submit "$NOTE_NODE"
    eventually is_requeued 1
    on_head nodegate release n1
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
}

test_an_operators_drain_stays() {
    JOB_WAIT=4 hooked_node programs
    break_rail
    submit "$NOTE_NODE"
    eventually pgrep -f nodegate-prolog
    on_head scontrol update NodeName=n1 State=DRAIN Reason=fan
    eventually is_requeued 1
    reason_is fan
    comment_is 'nodegate: rdma: *at the start of job 1*'
    cure_rail
    eventually comment_is ''
    reason_is fan
    node_has DRAIN
}

# site_hooks PROLOG_STATUS EPILOG_STATUS: ours are links in the site's folders, and run last.
site_hooks() {
    script /etc/slurm/prolog.d/50-site "exit $1"
    script /etc/slurm/epilog.d/50-site "exit $2"
    ln -s /opt/nodegate/bin/nodegate-prolog /etc/slurm/prolog.d/00-node
    ln -s /opt/nodegate/bin/nodegate-epilog /etc/slurm/epilog.d/00-node
    conf_lines 'Prolog=/etc/slurm/prolog.d/*' 'Epilog=/etc/slurm/epilog.d/*'
}

test_as_links_in_the_sites_folders() {
    site_hooks 0 0
    moves_to_the_second_node none
}

test_the_sites_failing_prolog_is_left_to_slurm() {
    script /etc/slurm/prolog 'exit 1'
    conf_lines Prolog=/etc/slurm/prolog
    hooked_node plugin
    submit true
    eventually reason_is 'Prolog error'
    eventually says '^PENDING 0$' job_field 1 'State: ,PriorityLong'
    stop watch
    start watch nodegate watch
    eventually logged watch 'leaving the node out of service'
    throughout 3 says '^PENDING 0$' job_field 1 'State: ,PriorityLong'
}

test_the_sites_failing_epilog_outlasts_our_drain() {
    script /etc/slurm/epilog 'exit 1'
    conf_lines Epilog=/etc/slurm/epilog
    hooked_node plugin
    submit 'echo "1: DOWN" >/sys/class/infiniband/mlx5_1/ports/1/state'
    eventually reason_is 'Drained by Slurm*'
    cure_rail
    eventually is_at_rest
    node_has DRAIN
}

passes_a_job() {
    break_rail
    submit true
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
}

test_they_pass_under_report() {
    hooked_node programs 'watch = "report"'
    passes_a_job
}

test_they_pass_as_soon_as_nodegate_is_disabled() {
    JOB_WAIT=0 hooked_node plugin
    touch /etc/nodegate/disable
    passes_a_job
}

test_they_pass_a_check_with_at_job_never() {
    hooked_node programs '[rdma]' 'at_job = "never"'
    passes_a_job
}

test_they_pass_a_check_on_trial() {
    hooked_node programs
    job_config '[file]' 'path = "/absent"'
    eventually logged watch 'file waiting'
    submit true
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
}

test_a_command_runs_only_where_at_job_says() {
    script /usr/local/bin/note 'echo "$1" >>/tmp/runs'
    hooked_node programs '[[command]]' 'run = ["/usr/local/bin/note", "plain"]' \
        '[[command]]' 'run = ["/usr/local/bin/note", "start"]' 'at_job = "start"' \
        '[[command]]' 'run = ["/usr/local/bin/note", "end"]' 'at_job = "end"' 'watch = false'
    eventually watch_is '.policy == "drain"'
    : >/tmp/runs
    submit 'echo job >>/tmp/runs'
    eventually job_is 1 COMPLETED
    eventually node_is IDLE
    [[ $(paste -sd ' ' /tmp/runs) == 'start job end' ]]
}
