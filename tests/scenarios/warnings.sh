# What nodegate cannot verify holds no node, and is shown wherever a result is.
# shellcheck shell=bash

test_a_warning_is_in_the_table_the_json_the_log_the_status_and_the_metrics() {
    local warning='scontrol is neither beside slurmd nor in PATH'
    write_slurm_conf
    start_munged
    copy_config_to_node
    expect_json '.state == "ready" and .warnings == []' nodegate check --json
    rm /usr/bin/scontrol
    expect 0 "warning: controller: $warning" nodegate check
    local has_it=".state == \"ready\" and any(.warnings[]; startswith(\"controller: $warning\"))
        and any(.checks[0].warnings[]; startswith(\"$warning\"))"
    expect_json "$has_it" nodegate check --json
    expect 0 "warning: controller: $warning" nodegate hold
    expect 0 "$warning" nodegate status
    expect_json "$has_it" nodegate status --json
    grep -x 'nodegate_warnings 1' /run/nodegate/nodegate.prom
    grep -x 'nodegate_check_warnings{check="controller".*} 1' /run/nodegate/nodegate.prom
    expect 0 '^$' promtool check metrics </run/nodegate/nodegate.prom
}

test_a_gate_that_checks_nothing_says_so() {
    expect 0 'warning: no check applies to this node' nodegate check --set auto=false
    without_slurmd
    expect 0 'warning: no slurmd was found' nodegate hold
}

test_files_past_our_limits_are_left_to_slurmd() {
    start_controller
    copy_config_to_node
    perl -e 'print "Epilog=/bin/true\n" x 3_500_000' >>/etc/slurm/slurm.conf
    rm /usr/sbin/slurmd*
    script /usr/sbin/slurmd 'exit 1'
    ulimit -v 1000000
    expect 0 'warning: .*limit of 524288' nodegate check
    not logged last 'is a mount stuck'
}

test_a_controller_table_hides_no_warning() {
    start_cluster
    rm /usr/bin/scontrol
    echo '[controller]' >/etc/nodegate/nodegate.toml
    expect 0 'warning: controller: scontrol is neither' nodegate check
    logged last "warning: node: nothing that Slurm's files ask for is checked"
}
