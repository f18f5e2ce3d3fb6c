# What the manual of each release showed, in tests/frozen, against this one.
# shellcheck shell=bash

# shellcheck source=tests/lab/accounting.sh
source /src/tests/lab/accounting.sh

FROZEN=/src/tests/frozen

# has_all_lines_of FROZEN_FILE FILE
has_all_lines_of() {
    test -s "$FROZEN/$1"
    expect 0 '^$' comm -23 <(sort "$FROZEN/$1") <(sort -u "$2")
}

# keeps_the_abi HEADER_FOLDER: the compiler refuses a second declaration or value that differs.
keeps_the_abi() {
    printf '#include "%s"\n#undef NODEGATE_H\n#include "%s"\n' "$FROZEN/0.3/nodegate.h" "$1/nodegate.h" |
        gcc -std=c11 -Werror -fsyntax-only -xc - &&
        gcc -Wall -Werror -fsyntax-only "-I$1" "$FROZEN"/*/client.c &&
        not grep -vxFf <(promised "$1/nodegate.h") <(promised "$FROZEN/0.3/nodegate.h")
}

# promised HEADER: its constants, and the names of its functions.
promised() { grep '^#define' "$1" && gcc -E -P "$1" | grep -o 'nodegate_[a-z_]*('; }

test_the_header_is_compatible_with_the_last_release() { keeps_the_abi "$PREFIX/include"; }

test_each_kind_of_break_in_the_header_would_be_caught() {
    local change
    for change in 's/_NOT_READY 1/_NOT_READY 9/' '/define NODEGATE_STATE_FAILED/d' 's/int ports/long ports/' \
        '/^uint16_t nodegate_record_weight/d' 's/int level, const/long level, const/'; do
        sed "$change" "$PREFIX/include/nodegate.h" >nodegate.h
        not keeps_the_abi /tmp &>/dev/null
    done
}

test_a_client_of_0_2_runs() {
    compile tests/frozen/0.2/client.c -I$FROZEN/0.3 "$PREFIX/lib/libnodegate.so" -Wl,-rpath,"$PREFIX/lib"
    expect 0 '^$' ./client
    expect 0 'library: \[libnodegate.so.1\]' readelf -d client
}

test_each_function_keeps_its_symbol_version() {
    nm -D --defined-only --just-symbols "$PREFIX/lib/libnodegate.so" >exported
    has_all_lines_of 0.3/symbols.txt exported
}

# outline_of NAME COMMAND...: its exit status, and the type of each field of its JSON.
outline_of() {
    local status=0
    "${@:2}" >output 2>/dev/null || status=$?
    echo "$1 exits $status"
    jq -r --arg command "$1" 'paths as $path | (getpath($path) | type) as $type | select($type != "null")
        | "\($command) \($path | map(strings) | join(".")) \($type)"' output
}

# outline COMMAND [FLAGS...]
outline() { outline_of "$1" nodegate "$1" --json "${@:2}"; }

metrics() { sed -n 's/="[^"]*"//g; s/^\(nodegate_[^ ]*\) .*/metric \1/p' /run/nodegate/nodegate.prom; }

interface() {
    local flags=(--config /dev/null --set network.feature=online --set file.path=/tmp/marker
        --only 'controller,network,file' --timeout 1m)
    start_cluster
    outline resolve _slurmctld._tcp --timeout 5
    outline init
    outline check "${flags[@]}"
    outline check --set absent=1
    outline wait --set auto=false --set command.run=false --set command.fail_on=1
    { eventually comment_is 'nodegate: *' && touch /tmp/marker; } &
    outline hold "${flags[@]}" -- -N n1
    outline status
    start_slurmd
    outline recover --timeout 60 -- -N n1
    metrics
    halt slurmd
    rm /run/nodegate/released /tmp/marker
    nodegate hold --set file.path=/tmp/marker --timeout 0 2>/dev/null
    start_slurmd
    touch /tmp/marker
    outline recover
    outline status
    nodegate-health --set health_program=true --timeout 30 --json | jq -r '"health is " + .state'
    ls /run/nodegate/{released,status.json}
}

test_flags_exit_statuses_json_and_metrics() {
    interface >current
    has_all_lines_of interface.txt current
}

interface_of_0_2() {
    start_cluster
    copy_config_to_node
    mkdir /etc/nodegate/conf.d
    printf '%s\n' 'watch = "drain"' watch_{interval,grace,settle}=1 '[file]' 'path = "/tmp/marker"' 'nodes = "n*"' \
        '[clock]' 'required = false' 'watch = true' 'settle = "1h"' >/etc/nodegate/conf.d/site.toml
    outline which
    outline validate --node n1
    outline validate --set absent=1
    outline check --set command.run=false
    start_gated_slurmd
    eventually comment_is 'nodegate: *'
    outline fleet
    outline release n1
    eventually node_is IDLE
    touch /tmp/marker
    start watch nodegate watch -- -N n1
    eventually watch_is '. != null'
    rm /tmp/marker
    eventually node_has DRAIN
    eventually watch_is '.drains == 1'
    outline status
    metrics
    halt watch
    outline watch --timeout 3
    halt slurmd
    nodegate stopped -- -N n1 && echo 'stopped exits 0'
    outline hold --before-mounts
    find "$PREFIX/lib/systemd" "$PREFIX/share/nodegate" -type f -printf 'installs %f\n'
}

test_flags_exit_statuses_json_and_metrics_of_0_2() {
    interface_of_0_2 >current
    has_all_lines_of 0.2/interface.txt current
}

# It leaves a node that waits for a person.
interface_of_0_3() {
    watch_config drain 'max_faults = 1' 'job_wait = 0' '[file]' 'path = "/tmp/marker"' 'interval = "1h"'
    touch /tmp/marker
    hooks programs
    rails
    new_kernel_log
    start_cluster_with_accounting
    boot_and_watch
    outline check
    rm /tmp/marker
    submit true
    eventually reason_is '*start of job 1*'
    on_head scancel 1
    outline fleet
    outline_of prolog env SLURM_JOB_ID=1 nodegate-prolog --json
    outline_of epilog env SLURM_JOB_ID=1 nodegate-epilog --json
    outline release --check file
    eventually node_is IDLE
    touch /tmp/marker
    kernel_says "$BAD_MEMORY"
    eventually reason_is '*waits for a person*'
    eventually has_metric 'waits_for_person 1'
    outline status
    metrics
    eventually has_event "waits for a person"
    outline_of ranking on_head nodegate fleet --since 7d --json
}

test_flags_exit_statuses_json_metrics_and_a_client_of_0_3() {
    interface_of_0_3 >current
    has_all_lines_of 0.3/interface.txt current
    compile tests/frozen/0.3/client.c -I$FROZEN/0.3 "$PREFIX/lib/libnodegate.so" -Wl,-rpath,"$PREFIX/lib"
    expect 0 '^$' env SLURM_JOB_ID=2 ./client
}
