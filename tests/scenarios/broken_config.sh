# A broken file loses only what is broken, and what `validate` says of an edit.
# shellcheck shell=bash disable=SC2016 # jq and the inner shells expand their own variables.

DROP_IN=/etc/nodegate/conf.d/site.toml

drop_in() {
    mkdir -p "${DROP_IN%/*}"
    printf '%s\n' "$@" >$DROP_IN.new
    mv $DROP_IN.new $DROP_IN
}

# hold_finds FILTER [HOLD_FLAGS...]: of a hold that looks once, and does not let slurmd start.
hold_finds() {
    expect_json "$1" nodegate hold --json --timeout 0 --set on_timeout=fail --set auto=false "${@:2}"
}

# holds_for NAMES FAULT [HOLD_FLAGS...]: those checks run, and one warning has that pattern.
holds_for() {
    hold_finds "([.checks[].name] | join(\" \")) == \"$1\" and .decision == \"refused\" and
        ([.warnings[] | select(test(\"$2\"))] | length) == 1" "${@:3}"
}

next_boot() { rm -rf /run/nodegate /var/lib/nodegate/run; }

test_a_misspelt_key_in_a_table_for_other_nodes_loses_only_that_table() {
    printf '%s\n' '[[rdma]]' 'nodes = "gpu*"' 'prots = 8' '[[file]]' 'path = "/tmp/ready"' >"$CONFIG"
    local fault='nodegate.toml:3:1: unknown key "prots"'
    expect 2 "$fault" nodegate check
    expect 2 "$fault" nodegate hold --set on_error=fail
    start_cluster
    submit true
    start_gated_slurmd
    eventually says "cannot find /tmp/ready" nodegate status
    throughout 2 job_is 1 PENDING
    touch /tmp/ready
    eventually job_is 1 COMPLETED
    logged slurmd "error: .*$fault.*going on without the table \[\[rdma\]\] of line 1"
    [[ $(grep -c prots /var/log/lab/slurmd) == 1 ]]
    expect_json '[.checks[].name] | contains(["controller", "file"])' nodegate status --json
    expect 0 "warning: .*$fault" nodegate status
}

test_a_watch_follows_other_files_while_one_is_broken() {
    touch /tmp/a /tmp/b
    drop_in '[file]' 'path = "/tmp/a"'
    watched_rails drain 'watch_trial = 0'
    drop_in '[file' 'path = "/tmp/a"'
    eventually logged watch 'site.toml:1:.*last good configuration'
    watch_config drain 'watch_trial = 0' '[file]' 'name = "b"' 'path = "/tmp/b"'
    eventually says 'ready +b ' nodegate status
    local file
    for file in /tmp/a /tmp/b; do
        rm $file
        eventually reason_is "nodegate: *cannot find $file*"
        touch $file
        eventually node_is IDLE
    done
    drop_in '# Nothing.'
    eventually not says 'site.toml|/tmp/a' jq '.warnings, .checks' /run/nodegate/status.json
}

test_a_watch_and_a_health_check_go_by_what_can_be_read_at_a_first_boot() {
    touch /tmp/a
    watch_config drain '[[rdma]' 'required = false' '[file]' 'path = "/tmp/a"'
    start_cluster
    start_gated_slurmd --set rdma.prots=1
    eventually node_is IDLE
    logged slurmd 'error: argument "rdma.prots=1".*going on without this argument'
    rm /tmp/a
    eventually says 'nodegate: file: cannot find' bash -c 'nodegate-health; sinfo -h -o %E'
    expect 2 'nodegate.toml:6:' nodegate-health
    touch /tmp/a
    expect 0 'returned' nodegate recover --timeout 50
    start watch nodegate watch
    eventually is_at_rest
    rm /tmp/a
    eventually node_has DRAIN
}

test_the_last_good_copy_outlasts_a_reboot_but_not_its_file() {
    local copy=/var/lib/nodegate/config.json written
    drop_in '[file]' 'name = "a"' 'path = "/absent"'
    hold_finds '.warnings == []'
    written=$(stat -c '%i %a' $copy)
    [[ $written == *' 600' ]]
    grep -F 'path = \"/absent\"' $copy
    next_boot
    drop_in '[file]' 'name = "a"' 'paht = "/absent"'
    holds_for a 'paht.*last good configuration'
    next_boot
    : >$DROP_IN
    holds_for a 'has become empty.*last good configuration'
    rm -r /etc/nodegate
    holds_for a 'has gone.*last good configuration'
    [[ $(stat -c '%i %a' $copy) == "$written" ]]
    next_boot
    hold_finds '.checks == [] and (.warnings | join("") | contains("site.toml") | not)'
    next_boot
    drop_in '[file' '[file]' 'name = "b"' 'path = "/absent"'
    holds_for b 'going on without'
}

test_a_damaged_copy_is_passed_over_with_a_warning() {
    mkdir -p /var/lib/nodegate
    echo '{"format":' >/var/lib/nodegate/config.json
    drop_in '[file]' 'path = "/absent"'
    holds_for file 'passing over /var/lib/nodegate/config.json: it is damaged'
    next_boot
    hold_finds '.warnings == []'
}

test_a_file_that_is_unreadable_or_untrusted_gives_way_too() {
    echo '[rdma]' >"$CONFIG"
    drop_in '[command]' 'run = "/bin/false"'
    hold_finds '.warnings == []'
    drop_in '[command]' 'run = ["touch", "/tmp/ran"]'
    chmod o+w $DROP_IN
    holds_for 'rdma command' 'refusing to run.*last good configuration'
    not test -e /tmp/ran
    fuse_mount dead /etc/nodegate/conf.d hang
    holds_for 'rdma command' 'did not answer.*last good configuration'
}

test_windows_line_ends_and_misnamed_files() {
    printf '%s\r\n' 'auto = false' '[command]' 'nodes = """' n0 n1 '"""' \
        'run = ["sh", "-c", """' 'cd /tmp' 'touch ran' '"""]' >"$CONFIG"
    touch /etc/nodegate/{gpu.toml,nodegate.conf,nodegate.toml.txt}
    expect 0 'gpu.toml is not read.*nodegate.conf is not read.*nodegate.toml.txt is not read' nodegate check
    test -e /tmp/ran
}

# within_memory MIB COMMAND...
within_memory() { prlimit --data=$(($1 << 20)) "${@:2}"; }

test_overrides_for_very_many_names_take_little_memory() {
    local file
    mkdir -p /etc/nodegate/conf.d
    for file in {10..73}; do
        printf '[[override]]\nonly = "clock"\nnodes = "%s"\n' "$(seq -s , -f "r${file}n%g" 10000)" \
            >"/etc/nodegate/conf.d/$file.toml"
    done
    printf '%s\n' 'ClusterName=lab' 'SlurmctldHost=head' 'NodeName=n1,r[10-73]n[1-10000]' >/tmp/slurm.conf
    echo 'auto = false' >"$CONFIG"
    expect 0 '' within_memory 300 nodegate check
    expect 0 '' within_memory 300 nodegate hold --set on_error=fail
    SLURM_CONF=/tmp/slurm.conf expect 0 'is valid' within_memory 300 nodegate validate
}

test_a_million_overlong_names_are_refused_with_the_cause() {
    local list cause='a name is longer than the limit of 255 bytes'
    list="$(printf 'n%.0s' {1..20000})[0-999][0-999]"
    expect 2 "$cause" within_memory 300 nodegate release "$list"
    expect 2 "$cause" within_memory 300 nodegate check --set "rdma.nodes=$list"
    echo "NodeName=$list" >/tmp/slurm.conf
    SLURM_CONF=/tmp/slurm.conf expect 0 "$cause" within_memory 300 nodegate validate
    drop_in '[rdma]' "nodes = '$list'"
    expect 2 "$cause" within_memory 300 nodegate validate
}

test_validate_names_missing_programs_and_what_is_left_unchecked() {
    drop_in 'health_program = "/usr/sbin/nhx"' 'slurmd_path = "/opt/slurmd"' 'watch = "boot"' \
        '[[command]]' 'run = "ture"' '[[command]]' 'run = "true"' '[rdma]' 'required = false'
    expect 0 'Left unchecked:.*site.toml:3:1: with watch = boot.*site.toml:9:1: .*is valid' nodegate validate
    expect_json '[.warnings[] | capture("cannot find \"(?<name>[^\"]*)").name] ==
        ["/usr/sbin/nhx", "/opt/slurmd", "ture"]' nodegate validate --json
    expect_json '.guesses | contains(["rdma"])' nodegate validate --json --node n1
    drop_in 'timout = 1' '[rdma]' 'prots = 8' '[clock]'
    expect 2 'timout.*prots.*would lose the key timout.*would lose the table \[rdma\] of line 2' nodegate validate
    expect_json '(.errors | length) == 2 and (.unchecked | length) == 2' nodegate validate --json
}
