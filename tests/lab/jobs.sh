# Job hooks, and a second node for the jobs that the first does not take.
# shellcheck shell=bash disable=SC2154,SC2034,SC2016 # The lab shares variables; scripts expand their own.

N2_IP=198.51.100.12

conf_lines() { SLURM_CONF_LINES+=$(printf '\n%s' "$@"); }

# hooks programs|plugin|none: before the controller starts.
hooks() {
    mkdir -p /etc/head
    case $1 in
    programs) conf_lines {Prolog=/opt/nodegate/bin/nodegate-prolog,Epilog=/opt/nodegate/bin/nodegate-epilog} ;;
    plugin) echo 'required /opt/nodegate/lib/nodegate/spank_nodegate_job.so' >>/etc/head/plugstack.conf ;;
    esac
}

# job_config LINES...: after its first round the watch sees nothing by itself, so only a hook can.
job_config() {
    printf '%s\n' 'watch_interval = "1h"' 'watch_grace = "1h"' "watch_settle = ${SETTLE:-1}" \
        "job_wait = ${JOB_WAIT:-1}" "$@" >"$CONFIG.new"
    mv "$CONFIG.new" "$CONFIG"
}

# with_second_node: before the controller starts. Slurm prefers n1.
with_second_node() {
    conf_lines "NodeName=n2 NodeAddr=$N2_IP $NODE_KEYS Weight=9"
    echo "$N2_IP n2" >>/etc/hosts
    ip netns add n2
    on_head ip link add n2 up type veth peer name eth0 netns n2
    on_head ip route add "$N2_IP" dev n2
    on_head sysctl -qw net.ipv4.ip_forward=1
    ip route add "$N2_IP" via "$HEAD_IP"
    nsenter --net=/run/netns/n2 ip -batch - <<-END
		link set lo up
		link set eth0 up
		address add $N2_IP/32 dev eth0
		route add default via $HEAD_IP dev eth0 onlink
	END
}

# It gets copies of the first node's hardware and mounts as they are now, which then stay healthy.
boot_second_node() {
    mkdir -p /n2/{run/munge,spool,lib} /var/lib/nodegate
    cp -a /sys/class /n2/
    [[ ! -d /run/nvml ]] || cp -a /run/nvml /n2/run/
    start n2 nsenter --net=/run/netns/n2 unshare --mount --uts --pid --fork --mount-proc bash -ec '
        hostname n2
        mount --bind /run/munge /n2/run/munge
        mount --rbind /n2/run /run
        mount --bind /n2/spool /var/spool/slurmd
        mount --bind /n2/lib /var/lib/nodegate
        mount --bind /n2/class /sys/class
        nodegate hold
        nodegate watch &
        slurmd -D &
        wait'
    eventually second_node_is IDLE
    eventually test -S /n2/run/nodegate/jobs/socket
}

second_node_is() { says "State=$1 " on_head scontrol show node n2; }

# hooked_node programs|plugin|none CONFIG_LINES...: in service, with a watch and two rails.
hooked_node() {
    hooks "$1"
    job_config "${@:2}"
    rails
    start_cluster
    boot_and_watch
}

# hooked_nodes programs|plugin|none CONFIG_LINES...
hooked_nodes() {
    with_second_node
    hooked_node "$@"
    boot_second_node
}

# unwatched_node programs|plugin CONFIG_LINES...
unwatched_node() {
    hooks "$1"
    job_config "${@:2}"
    rails
    start_cluster
    start_gated_slurmd
    eventually node_is IDLE
}

# A job that notes where it has run.
NOTE_NODE='echo "$SLURM_JOB_ID $SLURMD_NODENAME" >>/tmp/ran'

has_run_on() { grep -qsx "$1 $2" /tmp/ran; }

# job_field ID FIELD: one of squeue's, such as RestartCnt.
job_field() { on_head squeue --noheader --states=all --jobs="$1" --Format="$2:"; }

# Back in the queue, and with a priority.
is_requeued() { [[ $(job_field "$1" 'State: ,RestartCnt: ,PriorityLong') == 'PENDING '[1-9]' '[1-9]* ]]; }

# as_hook prolog|epilog ID [ARGUMENTS...]: as slurmd would run it.
as_hook() {
    env -i SLURM_JOB_ID="$2" SLURM_SCRIPT_CONTEXT="$1_slurmd" SLURMD_NODENAME=n1 \
        SLURM_CONF=/run/slurm/conf/slurm.conf ${JOB_GPUS:+"SLURM_JOB_GPUS=$JOB_GPUS"} \
        "/opt/nodegate/bin/nodegate-$1" "${@:3}"
}
