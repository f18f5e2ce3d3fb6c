# Many configless nodes, each with its own network, host name, processes and files.
# shellcheck shell=bash disable=SC2154,SC2034 # The lab shares these variables.

CONTROLLER_LOG=/var/log/slurmctld.log

fleet_address() { echo "10.1.$(($1 / 200)).$(($1 % 200 + 1))"; }

# start_fleet COUNT: the controller and the nodes' networks. Node N keeps its files in /fleet/nN.
start_fleet() {
    local node
    SLURM_CONF_LINES+=$'\nSlurmctldDebug=debug\nSlurmctldLogFile='$CONTROLLER_LOG
    # The nodes cannot reach each other, so they must not be asked to pass on a ping.
    SLURM_CONF_LINES+=$'\nTreeWidth=65533'
    write_slurm_conf
    mkdir -p /var/lib/nodegate
    sed -i '/^NodeName/d' /etc/head/slurm.conf
    for ((node = 1; node <= $1; node++)); do
        sed -i "\$i NodeName=n$node NodeAddr=$(fleet_address $node)" /etc/head/slurm.conf
        mkdir -p "/fleet/n$node/"{run/munge,class,spool,lib}
        printf 'nameserver %s\nsearch %s\n' "$HEAD_IP" "$DOMAIN" >"/fleet/n$node/resolv.conf"
        ip netns add "n$node"
        on_head ip link add "n$node" up type veth peer name eth0 netns "n$node"
        on_head ip route add "$(fleet_address $node)" dev "n$node"
        nsenter --net="/run/netns/n$node" ip -batch - <<-END
			link set lo up
			link set eth0 up
			address add $(fleet_address $node)/32 dev eth0
			route add default via $HEAD_IP dev eth0 onlink
		END
    done
    start_munged
    start_slurmctld
}

# boot_node NUMBER stock|gated: in the background, with what the systemd drop-in would run.
boot_node() {
    # shellcheck disable=SC2016 # The inner shell expands them.
    nsenter --net="/run/netns/n$1" unshare --mount --uts --pid --fork --mount-proc bash -ec '
        hostname "$1"
        mount --bind /run/munge "/fleet/$1/run/munge"
        mount --rbind "/fleet/$1/run" /run
        mount --bind "/fleet/$1/spool" /var/spool/slurmd
        mount --bind "/fleet/$1/lib" /var/lib/nodegate
        mount --bind "/fleet/$1/class" /sys/class
        mount --bind "/fleet/$1/resolv.conf" /etc/resolv.conf
        if [[ $2 == gated ]]; then
            nodegate hold
            nodegate watch &
        fi
        slurmd -D &
        wait' - "n$1" "$2" &>"/fleet/n$1/log" &
}

# Each node's first registration: its name, and the seconds since 1970. slurmctld logs no
# registration of a node that has just answered its ping, so that answer counts too.
registrations() {
    sed -En 's/^\[([^]]*)\].* [Nn]ode (n[0-9]+) (registered|now responding).*/\2 \1/p' $CONTROLLER_LOG |
        awk '!seen[$1]++' >/tmp/registrations
    paste -d ' ' <(cut -d ' ' -f 1 /tmp/registrations) <(cut -d ' ' -f 2 /tmp/registrations | date -f - +%s.%3N)
}

have_registered() { (($(registrations | wc -l) == $1)); }

# How many datagrams have come to the head, whether or not a server was there.
datagrams_at_head() { on_head cat /proc/net/snmp | awk '/^Udp: [0-9]/ { print $2 + $3 }'; }
