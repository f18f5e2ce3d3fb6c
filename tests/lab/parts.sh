# The parts of a cluster: Debian's dnsmasq, munge and Slurm, and a faulty file server.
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

# site_plugin PATH [FLAGS...]: a SPANK plugin that does nothing.
site_plugin() {
    printf '%s\n' '#include <slurm/spank.h>' 'SPANK_PLUGIN(site, 1)' \
        'int slurm_spank_init(spank_t spank, int count, char **arguments) { return 0; }' |
        gcc -shared -fPIC -xc -o "$1" - "${@:2}"
}

# What a scenario may set before it starts the controller.
NODE_KEYS='CPUs=1' SLURM_CONF_LINES='' AUTH_LINES=''

# Starts munged, and a slurmctld that serves its configuration. The node has no slurm.conf.
start_controller() {
    write_slurm_conf
    [[ $AUTH_LINES ]] || start_munged
    start_slurmctld
}

start_slurmctld() {
    start_on_head slurmctld slurmctld -D
    eventually says 'is UP' on_head scontrol ping
}

restart_controller() {
    stop slurmctld
    sleep 1
    start_slurmctld
}

# The controller's records of nodes, as they are now, are all that `lose_last_writes` leaves.
save_controller_state() {
    restart_controller
    cp /var/spool/slurmctld/node_state /root/node_state
}

# As if slurmctld had been killed before it saved the later changes.
lose_last_writes() {
    stop slurmctld
    cp /root/node_state /var/spool/slurmctld/node_state
    start_slurmctld
}

write_slurm_conf() {
    mkdir -p /etc/head /var/spool/slurmctld /var/spool/slurmd
    cat >/etc/head/slurm.conf <<-END
		ClusterName=lab
		SlurmctldHost=head($HEAD_IP)
		SlurmctldParameters=enable_configless
		SlurmUser=root
		StateSaveLocation=/var/spool/slurmctld
		SlurmdSpoolDir=/var/spool/slurmd
		ProctrackType=proctrack/linuxproc
		TaskPlugin=task/none
		SelectType=select/cons_tres
		MpiDefault=none
		MailProg=/bin/true
		SchedulerParameters=sched_interval=1,batch_sched_delay=0
		$AUTH_LINES
		$SLURM_CONF_LINES
		NodeName=n1 NodeAddr=$NODE_IP $NODE_KEYS
		PartitionName=main Nodes=ALL Default=YES
	END
    write_cgroup_conf /etc/head
}

# least_slurm_conf LINES...: the node's, with only what slurmd does not start without besides.
least_slurm_conf() {
    printf '%s\n' "$@" ClusterName=lab SlurmctldHost=head ProctrackType=proctrack/linuxproc >/etc/slurm/slurm.conf
}

# write_cgroup_conf FOLDER: the lab has no cgroup filesystem, so slurmd would not start without it.
write_cgroup_conf() {
    case $(slurm_release) in
    22.05) echo CgroupPlugin=cgroup/v1 ;;
    *) echo CgroupPlugin=disabled ;;
    esac >"$1/cgroup.conf"
}

start_munged() {
    mkdir -p /run/munge
    mungekey --create --keyfile=/run/munge/key
    start munged munged --foreground --force --key-file=/run/munge/key
    eventually test -S /run/munge/munge.socket.2
}

# Gives the node its own copy of the controller's files, so that it is not configless.
copy_config_to_node() { cp /etc/head/* /etc/slurm/; }

# A cluster whose only fault is the one that the scenario adds.
start_cluster() {
    start_dns
    write_resolv_conf
    start_controller
}

# shellcheck disable=SC2120 # Scenarios pass the options.
start_slurmd() { start slurmd slurmd -D "$@"; }

# start_gated_slurmd [HOLD_FLAGS...]: as a unit with `ExecStartPre=nodegate hold` would.
start_gated_slurmd() {
    # shellcheck disable=SC2016 # The inner shell expands it.
    start slurmd bash -c 'nodegate hold "$@" && exec slurmd -D' - "$@"
}

# As after a crash of slurmd, or of the node: the controller would still send it a job.
idle_node_without_slurmd() {
    start_cluster
    start_slurmd
    eventually node_is IDLE
    halt slurmd
}

# fuse_mount NAME PATH BEHAVIOUR: a real filesystem, whose server behaves as faulty-fs.c says.
fuse_mount() {
    [[ -x /tmp/faulty-fs ]] || compile tests/lab/faulty-fs.c
    mkdir -p "$2"
    start "$1" /tmp/faulty-fs "$2" "$3"
    eventually logged "$1" mounted
}

# revive NAME PATH: frees every caller, and uncovers what the mount hid.
revive() {
    halt "$1"
    umount --lazy --no-canonicalize "$2"
}

# How many processes have a thread in a sleep that SIGKILL does not end.
stuck_processes() { ps -eLo pid=,stat= | awk '$2 ~ /^D/ { stuck[$1] } END { print length(stuck) }'; }

# script PATH LINES...
script() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' '#!/bin/bash' "${@:2}" >"$1"
    chmod 755 "$1"
}
