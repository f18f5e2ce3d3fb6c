# The real controller makes the transitions that the model controller of the unit tests does.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

full_test_operator() { play operator; }
full_test_job() { play job; }
full_test_epilog() { play epilog; }
full_test_crash() { play crash; }
full_test_silence() { play silence; }
full_test_silence_forgiven() { play silence_forgiven; }
full_test_any_node_returns() { play any_node_returns; }
full_test_reboot() { play reboot; }
full_test_late_reboot() { play late_reboot; }
full_test_pending_reboot() { play pending_reboot; }
full_test_restart() { play restart; }
full_test_invalid() { play invalid; }
full_test_suspension() { play suspension; }
full_test_power_down() { play power_down; }
full_test_powering_down() { play powering_down; }
full_test_late_power_up() { play late_power_up; }

# record_is "STATE | REASON | COMMENT"
record_is() {
    local shown state ignored='COMPLETING|PLANNED'
    shown=$(on_head scontrol show node n1)
    state=$(sed -n 's/^   State=\([^ ]*\).*/\1/p' <<<"$shown")
    is_running slurmd || [[ $1 == *NOT_RESPONDING* ]] || ignored+='|NOT_RESPONDING'
    state=$(sed -E "s/\+($ignored)//g" <<<"$state")
    [[ $shown != *SlurmdStartTime=None* ]] || state+='?'
    echo "$state | $(node_line Reason) | $(node_line Comment)" >/var/log/lab/record
    [[ $(xargs </var/log/lab/record) == "$(xargs <<<"$1")" ]]
}

# start_slurmd_with_tmp_disk SIZE
start_slurmd_with_tmp_disk() {
    mount -o "remount,size=$1" /scratch
    start_slurmd
    eventually logged slurmd 'slurmd started'
}

apply() {
    case $1 in
    start) start_slurmd_with_tmp_disk 200m ;;
    start-invalid) start_slurmd_with_tmp_disk 10m ;;
    stop) stop slurmd ;;
    boot) new_boot ;;
    allocate) on_head salloc --no-shell ;;
    submit) submit true ;;
    wait) ;;
    end-job | fail-epilog) on_head scancel --user=root ;;
    # Some are refused, which the next state shows.
    update) on_head scontrol update NodeName=n1 "${@:2}" || true ;;
    reboot) on_head scontrol reboot "${@:2}" n1 ;;
    restart) restart_controller ;;
    *) fail "no event is called $1" ;;
    esac
}

play() {
    local lines step words expected
    local -A columns=([22.05]=1 [24.11]=2 [26.05]=3)
    mapfile -t lines < <(sed -n "/^case $1\b/,/^\$/ { /./p }" /src/tests/lab/transitions.txt)
    ((${#lines[@]} > 1)) || fail "no case is called $1"
    mkdir /scratch
    mount -t tmpfs tmpfs /scratch
    NODE_KEYS+=' TmpDisk=100'
    read -ra words <<<"${lines[0]}"
    [[ ${lines[0]} != *SuspendTime* ]] || words+=({Suspend,Resume}Program=/bin/true)
    SLURM_CONF_LINES=$(printf '%s\n' TmpFS=/scratch RebootProgram=/bin/true ResumeTimeout=600 "${words[@]:2}" |
        tac | awk -F= '!seen[$1]++')
    start_cluster
    for step in "${lines[@]:1}"; do
        echo "$step" >>/var/log/lab/steps
        read -ra words <<<"${step%% =>*}"
        expected=$(awk -F ' [|][|] ' -v own="${columns[$(slurm_release)]}" '{ print $(NF > 1 ? own : 1) }' <<<"${step#*=> }")
        apply "${words[@]}"
        # A step that changes nothing must not pass before its event has had time to act.
        sleep 1.5
        eventually record_is "$expected"
    done
}
