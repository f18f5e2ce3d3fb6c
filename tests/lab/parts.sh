# The parts of a cluster: Debian's dnsmasq, munge and Slurm, and stand-ins for RDMA cards.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the addresses.

# dns_server NAME ADDRESS [DNSMASQ_OPTIONS...]: on head. What it is not told of is NXDOMAIN.
dns_server() {
    on_head ip address replace "$2/24" dev eth0
    start_on_head "$1" dnsmasq -k --conf-file=/dev/null --no-resolv --no-hosts --pid-file= \
        --log-facility=- --log-queries --bind-interfaces --listen-address="$2" \
        --except-interface=lo --local=/#/ "${@:3}"
    eventually logged "$1" 'started'
}

# faulty_dns_server ADDRESS silent|servfail|refused|notimp: on head.
faulty_dns_server() {
    [[ -x faulty-dns ]] || compile tests/lab/faulty-dns.c
    on_head ip address replace "$1/24" dev eth0
    start_on_head "dns-$2" ./faulty-dns "$@"
    eventually logged "dns-$2" listening
}

# start_dns [DNSMASQ_OPTIONS...]: the site's DNS server, which names the controller.
# shellcheck disable=SC2120 # Scenarios pass the options.
start_dns() {
    dns_server dns "$HEAD_IP" --host-record="ctl.$DOMAIN,$HEAD_IP" \
        --srv-host="_slurmctld._tcp.$DOMAIN,ctl.$DOMAIN,6817" "$@"
}

# What DHCP does when it gets its lease.
write_resolv_conf() {
    printf 'nameserver %s\nsearch %s\n' "$HEAD_IP" "$DOMAIN" >/etc/resolv.conf
}

# Such as 22.05.
slurm_release() { slurmd -V | grep -Eo '[0-9]+\.[0-9]+' | head -n 1; }

# plugstack optional|required [ARGUMENTS...]: configless Slurm delivers this to the node.
plugstack() {
    mkdir -p /etc/head
    echo "$1 /opt/nodegate/lib/nodegate/spank_nodegate.so ${*:2}" >/etc/head/plugstack.conf
}

# Starts munged, and a slurmctld that serves its configuration. The node has no slurm.conf.
start_controller() {
    mkdir -p /etc/head /run/munge /var/spool/slurmctld /var/spool/slurmd
    cat >/etc/head/slurm.conf <<-END
		ClusterName=lab
		SlurmctldHost=head($HEAD_IP)
		SlurmctldParameters=enable_configless
		SlurmUser=root
		StateSaveLocation=/var/spool/slurmctld
		SlurmdSpoolDir=/var/spool/slurmd
		ProctrackType=proctrack/linuxproc
		TaskPlugin=task/none
		MpiDefault=none
		MailProg=/bin/true
		SchedulerParameters=sched_interval=1,batch_sched_delay=0
		NodeName=n1 NodeAddr=$NODE_IP CPUs=1
		PartitionName=main Nodes=n1 Default=YES
	END
    case $(slurm_release) in
    22.05) echo CgroupPlugin=cgroup/v1 ;;
    *) echo CgroupPlugin=disabled ;;
    esac >/etc/head/cgroup.conf

    mungekey --create --keyfile=/run/munge/key
    start munged munged --foreground --force --key-file=/run/munge/key
    eventually test -S /run/munge/munge.socket.2
    start_on_head slurmctld slurmctld -D
    eventually says 'is UP' on_head scontrol ping
}

# A cluster whose only fault is the one that the scenario adds.
start_cluster() {
    start_dns
    write_resolv_conf
    start_controller
}

start_slurmd() { start slurmd slurmd -D "$@"; }

# start_gated_slurmd [HOLD_FLAGS...]: as a unit with `ExecStartPre=nodegate hold` would.
start_gated_slurmd() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    start slurmd bash -c 'nodegate hold "$@" && exec slurmd -D' - "$@"
}

is_registered() { says 'SlurmdStartTime=[0-9]' on_head scontrol show node n1; }

# submit SCRIPT: queues a job. The lab's first job is job 1.
submit() { on_head sbatch --quiet --output=/var/log/lab/job-%j --wrap "$1"; }

job_state() { on_head squeue --noheader --states=all --jobs="$1" --format=%T; }

# job_is ID STATE
job_is() { [[ $(job_state "$1") == "$2" ]]; }

# rdma_port DEVICE ACTIVE|INIT|DOWN [LINK_LAYER]: a stand-in, laid out as the kernel does it.
rdma_port() {
    local port=/sys/class/infiniband/$1/ports/1 file
    local -A states=([ACTIVE]='4: ACTIVE' [INIT]='2: INIT' [DOWN]='1: DOWN')
    local -A files=([link_layer]=${3:-InfiniBand} [rate]='400 Gb/sec (4X NDR)' [phys_state]='5: LinkUp')
    files[state]=${states[$2]}
    [[ $2 != DOWN ]] || files[phys_state]='2: Polling'
    mkdir -p "$port"
    for file in link_layer rate phys_state state; do
        # By renaming, since real sysfs never shows a half-written file.
        echo "${files[$file]}" >"$port/.new"
        mv "$port/.new" "$port/$file"
    done
}
