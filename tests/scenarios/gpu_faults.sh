# Faults of GPUs that still answer, and their cures. The stand-in's card 1 is /dev/nvidia0.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

BRAKE=0x88 NO_BRAKE=0x5
UP=111111111111 TWO_DOWN=111011111011 DOWN=000000000000

# gpus COUNT [USED]: a cluster whose node has so many cards, of which Slurm uses the first files.
gpus() {
    gpu_cluster "gpu:${2:-$1}"
    install_fake_nvml
    nvml "count=$1"
    devices /dev/nvidia{0..3}
    mkdir -p /etc/head
    echo "Name=gpu File=/dev/nvidia[0-$((${2:-$1} - 1))]" >/etc/head/gres.conf
    script /usr/local/bin/reboot-node 'touch /tmp/rebooting'
    conf_lines RebootProgram=/usr/local/bin/reboot-node "ResumeTimeout=${RESUME_TIMEOUT:-15}"
    watch_config drain 'timeout = 4'
    start_cluster
    copy_config_to_node
}

look() { "${ON_NODE[@]}" nodegate check --only gpu "$@"; }

# cure_is CURE [FLAGS...]: of a look that fails.
cure_is() { expect_json ".checks[0] | .state != \"ready\" and (.cure // \"none\") == \"$1\"" look --json "${@:2}"; }

# watched_gpu FILTER: what the watch knows of the check.
watched_gpu() { jq -e ".store.state.ledger.entries[] | select(.id == \"gpu:\") | .check | $1" /run/nodegate/status.json; }

has_worked() { jq -e ".store.state.ledger.baseline[\"$1\"] | length == $2" /run/nodegate/status.json; }

# restart_node with_disk|without_disk: up to the start of the new boot.
restart_node() {
    rm -f /tmp/rebooting
    on_head scontrol reboot n1
    eventually test -e /tmp/rebooting
    halt watch
    new_boot
    [[ $1 == with_disk ]] || mount -t tmpfs -o ro tmpfs /var/lib/nodegate
    copy_config_to_node
}

boot_into_a_drain() {
    start_gated_slurmd
    eventually logged slurmd 'drained the node'
}

test_uncorrected_errors_drain_until_the_driver_is_loaded_anew() {
    gpus 2
    boot_and_watch
    drains_and_returns 'gpu: 1 of 2 *GPU 1 *105 uncorrected memory errors*reboot the node' \
        'nvml double_bit_errors.1=105; cure_is reboot' 'nvml double_bit_errors.1=0'
}

test_the_cure_is_the_worst_of_the_cards_that_slurm_uses() {
    gpus 4 3
    nvml remap_failed.2=1 fabric=1
    cure_is none
    nvml fabric=0 double_bit_errors.0=1
    cure_is reboot
    cure_is repair --set gpu.count=4
    nvml recovery.0=1 sram_worn.0=1
    cure_is repair
    nvml init=18
    cure_is reboot
    nvml init=9
    cure_is none
}

test_only_a_card_that_has_worked_in_this_boot_calls_for_a_reboot() {
    gpus 2
    nvml count=1
    cure_is none
    nvml count=2
    boot_and_watch
    nvml count=1
    eventually reason_is 'nodegate: gpu: 1 of 2 *is gone; reboot the node'
    watched_gpu '.cure == "reboot"'
    nvml init=9
    eventually watched_gpu '.cure == null and (.message | test("driver not loaded"))'
}

test_a_brief_brake_and_lasting_heat_only_warn() {
    gpus 2
    # No brake that this watch sees has lasted.
    echo 'gpu.interval = 1' >>"$CONFIG"
    sed -i 's/^watch_interval.*/watch_interval = 30/' "$CONFIG"
    nvml slowdown.0=$BRAKE slowdown.1=0x48
    expect 0 'GPU 0 .*power brake.*GPU 1 .*for heat' look
    boot_and_watch
    for _ in 1 2 3; do
        nvml slowdown.0=$NO_BRAKE
        eventually watched_gpu '.warnings | length == 1'
        nvml slowdown.0=$BRAKE
        eventually watched_gpu '.warnings | length == 2'
        as_hook prolog 1
    done
    throughout 3 node_is IDLE
    not logged watch 'gpu (failed|waiting)'
}

drained_for_a_brake() {
    gpus 2
    boot_and_watch
    nvml slowdown.1=$BRAKE
    eventually reason_is 'nodegate: gpu: 1 of 2 *GPU 1 *power brake*check the power supplies*'
    submit true
}

test_a_lasting_brake_drains_and_outlasts_the_watch() {
    drained_for_a_brake
    expect 3 'power brake keeps' look
    cure_is repair
    halt watch
    start watch nodegate watch
    throughout 4 job_is 1 PENDING
    nvml slowdown.1=$NO_BRAKE
    eventually job_is 1 COMPLETED
}

brake_outlasts_a_reboot() {
    drained_for_a_brake
    restart_node "$1"
    boot_into_a_drain
    throughout 4 job_is 1 PENDING
    expect 3 'power brake keeps' look
    nvml slowdown.1=$NO_BRAKE
    eventually job_is 1 COMPLETED
}

test_a_reboot_hides_no_brake() { brake_outlasts_a_reboot with_disk; }

test_a_reboot_without_a_disk_hides_no_brake() { brake_outlasts_a_reboot without_disk; }

test_a_release_accepts_a_brake() {
    drained_for_a_brake
    on_head nodegate release n1
    eventually job_is 1 COMPLETED
    throughout 8 not node_has DRAIN
}

test_a_card_with_fewer_nvlinks_than_its_like_warns() {
    gpus 4
    nvml nvlinks=$DOWN
    expect_json '.state == "ready" and .warnings == []' look --json
    nvml nvlinks=$UP nvlinks.0=222222222222
    forget_nvml_calls
    expect_json '.state == "ready" and .warnings == []' look --json
    expect 0 '^1$' nvml_starts
    nvml nvlinks.2=$TWO_DOWN
    local warning='GPU 2 \(0000:12:00.0\): it has 10 NVLinks up, and another of its model has 12'
    expect 0 "$warning" look
    expect_json '.warnings == []' look --json --set gpu.fabric=ignore
    nvml nvlinks.0=$UP
    install_fake_nvml -DOLD_DRIVER
    expect 0 "$warning" look
    boot_and_watch
    eventually says "$warning" nodegate status
    eventually comment_is '*10 NVLinks up* (only a warning)'
    throughout 3 node_is IDLE
}

drained_for_two_nvlinks() {
    gpus 4
    nvml nvlinks=$UP
    boot_and_watch
    nvml nvlinks.2=$TWO_DOWN
    eventually reason_is 'nodegate: gpu: GPU 2 *10 of 12 NVLinks are up; reboot the node*'
    submit true
}

test_nvlinks_that_have_worked_are_expected_until_a_release() {
    drained_for_two_nvlinks
    watched_gpu '.cure == "reboot"'
    expect 1 '10 of 12 NVLinks' look
    nvml nvlink_result=999
    throughout 4 job_is 1 PENDING
    nvml nvlink_result=0
    on_head nodegate release n1
    eventually job_is 1 COMPLETED
    eventually has_worked gpu:nvlinks 46
    expect 0 'it has 10 NVLinks up' look
    nvml nvlinks.2=$DOWN
    eventually reason_is 'nodegate: gpu: GPU 2 *0 of 10 NVLinks*'
}

lost_nvlinks_outlast_a_reboot() {
    drained_for_two_nvlinks
    restart_node "$1"
    boot_into_a_drain
    throughout 4 job_is 1 PENDING
    expect 1 "$2 NVLinks are up" look
    nvml nvlinks.2=$UP
    eventually job_is 1 COMPLETED
}

test_a_reboot_hides_no_lost_nvlink() { lost_nvlinks_outlast_a_reboot with_disk '10 of 12'; }

test_a_reboot_without_a_disk_hides_no_lost_nvlink() { lost_nvlinks_outlast_a_reboot without_disk '46 of 48'; }

test_a_release_at_boot_accepts_a_bridge_that_was_taken_out() {
    gpus 2
    nvml nvlinks=$UP
    boot_and_watch
    restart_node with_disk
    nvml nvlinks=$DOWN
    boot_into_a_drain
    on_head nodegate release n1
    eventually node_is IDLE
    start watch nodegate watch
    eventually is_at_rest
    throughout 4 node_is IDLE
    expect 0 '2 GPUs ready' look
}

test_nvlinks_that_are_training_are_waited_for() {
    RESUME_TIMEOUT=600 gpus 2
    nvml nvlinks=$DOWN
    boot_and_watch
    nvml nvlinks=$UP
    eventually has_worked gpu:nvlinks 24
    restart_node with_disk
    nvml nvlinks=$DOWN
    start_gated_slurmd --timeout 600
    eventually logged slurmd 'gpu waiting: GPU 0 .*0 of 12 NVLinks are up.*may still be training'
    cure_is none
    nvml nvlinks=$UP
    eventually logged slurmd 'releasing slurmd; ready'
    eventually node_is IDLE
}

test_a_spare_card_and_mig_lose_no_nvlinks() {
    gpus 4 3
    nvml nvlinks=$UP
    boot_and_watch
    has_worked gpu:nvlinks 36
    nvml nvlinks.2=$TWO_DOWN
    throughout 4 watched_gpu '.state == "ready" and (.warnings | length == 0)'
    nvml instances=1 mig.0=1 nvlinks.0=$DOWN nvlinks=$TWO_DOWN
    throughout 4 node_is IDLE
    nvml mig.0=0
    eventually reason_is 'nodegate: gpu: GPU 0 *0 of 12 NVLinks*'
}

# hgx h100|b200|guest: GPUs whose fabric has been set up.
hgx() {
    gpus 2
    nvml fabric=3
    nvidia_on_pci 0000:1{0,1}:00.0
    local address
    for address in 0000:05:00.{0..3}; do on_pci "$address" 0200 15b3 1021; done
    case $1 in
    h100) on_pci 0000:c1:00.0 0680 10de 22a3 ;;
    b200) attributes "$PCI/0000:05:00.0" vpd=MODL=C7010Z:SMDL=SW_MNG ;;
    esac
}

start_manager() {
    start manager python3 -m http.server --bind 127.0.0.1 6666
    eventually says :6666 ss -Hltn
}

# manager_dies BOARD CHECK [CONFIG_LINES...]
manager_dies() {
    hgx "$1"
    watch_config drain "${@:3}"
    start_manager
    boot_and_watch
    drains_and_returns "$2: *Fabric Manager does not answer*" 'halt manager' start_manager
}

test_a_required_fabric_manager_dies_on_an_h100() { manager_dies h100 gpu '[gpu]' 'fabric = "required"'; }

test_fabric_manager_dies_on_an_h100_with_no_table() { manager_dies h100 gpu:fabric-manager; }

test_fabric_manager_dies_on_a_b200() {
    manager_dies b200 gpu:fabric-manager
    halt manager
    expect 1 'waiting +gpu .*Fabric Manager does not answer' look --set gpu.fabric=required
    eventually node_has DRAIN
    on_head nodegate release n1
    eventually node_is IDLE
    eventually comment_is ''
}

test_a_fabric_manager_that_runs_elsewhere_holds_nothing() {
    hgx h100
    watch_config drain 'timeout = 600' 'guess_timeout = 600'
    start_gated_slurmd
    eventually node_is IDLE
    start watch nodegate watch
    eventually comment_is '*Fabric Manager does not answer*'
    throughout 3 node_is IDLE
}

test_a_job_that_listens_is_not_taken_for_fabric_manager() {
    hgx h100
    start job "${AS_NOBODY[@]}" python3 -m http.server --bind 127.0.0.1 6666
    eventually says :6666 ss -Hltn
    expect 0 "Fabric Manager does not answer .*a user's process listens there" look
}

test_without_switches_no_listener_is_taken_for_fabric_manager() {
    hgx guest
    start_manager
    boot_and_watch
    halt manager
    throughout 4 node_is IDLE
    expect_json '[.checks[].name] == ["gpu"] and .warnings == []' look --json
    expect 0 '2 GPUs ready' look --set gpu.fabric=required
}

test_the_socket_of_a_dead_fabric_manager_is_no_answer() {
    hgx h100
    mkdir -p /usr/share/nvidia/nvswitch
    echo FM_CMD_UNIX_SOCKET_PATH=/run/fm.sock >/usr/share/nvidia/nvswitch/fabricmanager.cfg
    start manager python3 -c 'import socketserver as s
s.UnixStreamServer("/run/fm.sock", s.BaseRequestHandler).serve_forever()'
    eventually look --set gpu.fabric=required
    halt manager
    expect 1 'does not answer at /run/fm.sock' look --set gpu.fabric=required
}
