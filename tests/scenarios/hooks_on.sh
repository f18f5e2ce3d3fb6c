# `nodegate check` says whether the job hooks are on, and warns of settings that defeat them.
# shellcheck shell=bash disable=SC2034 # The lab shares these variables.

BIN=/opt/nodegate/bin JOB_PLUGIN=/opt/nodegate/lib/nodegate/spank_nodegate_job.so

# hooks_are START END: true, false or null each, on a node that is ready and has no warning.
hooks_are() {
    expect_json "(.job_hooks | [.at_start, .at_end]) == [$1, $2] and .state == \"ready\" and .warnings == []" \
        nodegate check --json
}

add_to_slurm_conf() { printf '%s\n' "$@" >>/etc/slurm/slurm.conf; }

test_the_lines_that_check_advises_turn_the_hooks_on() {
    own_files
    hooks_are false false
    expect 0 $'\nJob hooks: off. To change that, [^\n]*\nThe node is ready' nodegate check
    local lines
    mapfile -t lines < <(grep -Eo '(Pro|Epi)log=[^ ]+' /var/log/lab/last)
    add_to_slurm_conf "${lines[0]}"
    hooks_are true false
    expect 0 "Job hooks: on at a job's start, off at a job's end. To change that, add Epilog=" nodegate check
    add_to_slurm_conf "${lines[1]}"
    hooks_are true true
    expect 0 "Job hooks: on at a job's start and end\." nodegate check
    expect 0 'Job hooks: not known since no check' nodegate check --set auto=false
    expect_json 'has("job_hooks") | not' nodegate check --json --only controller
    expect_json '.valid and .warnings == []' nodegate validate --json
}

test_a_folder_of_links_and_a_sites_script_count() {
    script /site/prolog.d/10-site true
    script /site/epilog "# $BIN/nodegate-epilog"
    SLURM_CONF_LINES=$'Prolog=/site/prolog.d/*\nEpilog=/site/epilog'
    own_files
    expect 0 "add a link to $BIN/nodegate-prolog to /site/prolog.d/\*, and call $BIN/nodegate-epilog from /site/epilog" \
        nodegate check
    ln -s $BIN/nodegate /site/prolog.d/00-check
    script /site/epilog "$BIN/nodegate-epilog || exit"
    hooks_are true true
    chmod 700 /site/epilog
    expect_json '.job_hooks | .at_start and .at_end == null' "${AS_NOBODY[@]}" nodegate check --json
}

test_a_configless_node_knows_once_it_has_fetched_its_files() {
    mkdir /etc/head
    echo "required $JOB_PLUGIN" >/etc/head/plugstack.conf
    start_cluster
    expect 0 "Job hooks: not known since no check has read Slurm's files" nodegate check
    start_gated_slurmd
    eventually node_is IDLE
    hooks_are true true
}

test_the_holding_plugin_is_no_hook() {
    plugstack required
    own_files
    hooks_are false false
}

test_settings_that_defeat_a_hook_are_warned_of_by_check_and_validate_alone() {
    mkdir /etc/head
    echo "optional $JOB_PLUGIN" >/etc/head/plugstack.conf
    SLURM_CONF_LINES=$'PrologEpilogTimeout=30\nEpilog='$BIN/nodegate-epilog
    own_files
    local all="as optional.*twice at a job's end.*PrologEpilogTimeout=30 is less"
    expect 0 "$all.*The node is ready" nodegate check
    expect 0 "$all" nodegate validate
    expect_json '.state == "ready" and (.warnings | length) == 3' nodegate check --json
    expect_json '.warnings == [] and (has("job_hooks") | not)' nodegate wait --json
    expect 0 'releasing slurmd' nodegate hold
    expect_json '.warnings == []' nodegate status --json
}

test_the_slurmd_check_misses_a_hook_that_is_named_and_gone() {
    mkdir /etc/head
    echo 'required /gone/spank_nodegate_job.so' >/etc/head/plugstack.conf
    write_slurm_conf
    copy_config_to_node
    add_to_slurm_conf Prolog=/gone/nodegate-prolog
    expect 1 'spank_nodegate_job.so does not exist.*Prolog: /gone/nodegate-prolog does not.*Job hooks: off' \
        nodegate check
}

test_a_script_that_leads_to_a_dead_mount_leaves_the_node_ready() {
    script /site/epilog /apps/epilog
    SLURM_CONF_LINES=Epilog=/site/epilog
    own_files
    fuse_mount server /apps hang
    hooks_are null null
    revive server /apps
}
