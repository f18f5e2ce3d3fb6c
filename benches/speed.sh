# `make bench`: each bench_ function runs on a lab node of its own, with nothing beside it.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

# shellcheck source=benches/table.sh
source /src/benches/table.sh
# shellcheck source=benches/cost.sh
source /src/benches/cost.sh
# shellcheck source=tests/lab/fleet.sh
source /src/tests/lab/fleet.sh

EVENTS=40
WAIT='exec nodegate wait --set auto=false'

polling() { echo "until $1; do sleep 1; done"; }

# lags RESET_FUNCTION LAG_ARGUMENTS...: into the file `lags`.
lags() {
    compile benches/lag.c -O2
    local event
    for ((event = 0; event < EVENTS; event++)); do
        "$1"
        ./lag "$event/$EVENTS" "${@:2}" 2>/var/log/lab/lag
    done >lags
}

spare_link() {
    ip link add ib0 up type veth peer name ib0 netns head
    on_head ip link set ib0 up
}

no_address() {
    ip -4 address flush dev ib0
    sleep 0.1
}

bench_address() {
    spare_link
    lags no_address address ib0 "$WAIT --set network.interface=ib0" \
        "$(polling 'ip -4 address show dev ib0 | grep -q inet')"
    row 'Lag: address, against a 1 s loop' ms lags
}

no_mount() { umount --quiet /scratch || true; }

bench_mount() {
    fuse_mount server /scratch.new answer
    mkdir /scratch
    lags no_mount mount /scratch "$WAIT --set mount.path=/scratch" "$(polling 'mountpoint -q /scratch')"
    row 'Lag: mount' ms lags
}

no_file() { rm -f /run/marker && touch /run/marker.new; }

bench_file() {
    lags no_file rename /run/marker "$WAIT --set file.path=/run/marker" "$(polling 'test -e /run/marker')"
    row 'Lag: file' ms lags
}

set_rails() {
    local rail
    for rail in {0..7}; do
        rdma_port "mlx5_$rail" "$1"
    done
}

PORT_STATE=/sys/class/infiniband/mlx5_7/ports/1/state

no_active_port() {
    rdma_port mlx5_7 INIT
    echo '4: ACTIVE' >$PORT_STATE.new
}

# port_reads PORTS_WANTED: files of a port that are opened each second.
port_reads() {
    strace -f -o opens -e trace=openat nodegate wait --set auto=false --set "rdma.ports=$1" \
        --timeout 10 &>/dev/null || true
    calculate "$(grep -c '/ports/1/' opens) / 10"
}

# The rdma check sets no inotify watch, so the tmpfs that stands in for sysfs gives it no help.
bench_rdma() {
    local baseline others reads EVENTS=100
    baseline=$(polling "grep -q ACTIVE $PORT_STATE")
    for others in ACTIVE:8 INIT:1; do
        set_rails "${others%:*}"
        lags no_active_port rename $PORT_STATE "$WAIT --set rdma.ports=${others#*:}" "$baseline"
        row "Lag: RDMA, ${others#*:} of 8 ports wanted" ms lags
        no_active_port
        reads=$(port_reads "${others#*:}")
        note '%.0f port reads a second' "$reads"
    done
}

bench_networkd() {
    spare_link
    # It takes a read-only /sys for a container, and then waits for no udev.
    mkdir -p /run/systemd
    install -d -o systemd-network /run/systemd/netif
    start networkd /lib/systemd/systemd-networkd
    eventually test -e /run/systemd/netif/state
    lags no_address address ib0 "$WAIT --set network.interface=ib0" \
        'exec /lib/systemd/systemd-networkd-wait-online --interface=ib0:routable'
    row 'Lag: address, against wait-online' ms lags
}

# quiet_dns ADDRESS: with no log to slow it. It is listening when this returns.
quiet_dns() {
    on_head dnsmasq --conf-file=/dev/null --no-resolv --no-hosts --pid-file= --local=/#/ \
        --bind-interfaces --except-interface=lo --listen-address="$1" \
        --host-record="ctl.$DOMAIN,$HEAD_IP" --srv-host="_slurmctld._tcp.$DOMAIN,ctl.$DOMAIN,6817"
}

# Half of the nodes are gated. Each starts at a random moment of stock slurmd's 10 s cycle, and has
# a DNS server of its own, so that no two register together.
bench_dns() {
    local count=40 node
    start_fleet $count
    for ((node = 1; node <= count; node++)); do
        on_head ip address add "198.51.100.$node/32" dev lo
        printf 'nameserver 198.51.100.%s\nsearch %s\n' $node "$DOMAIN" >"/fleet/n$node/resolv.conf"
        (
            sleep "$((RANDOM % 10)).$((RANDOM % 10))"
            if ((node % 2)); then boot_node $node gated; else boot_node $node stock; fi
        ) &
    done
    sleep 16
    for ((node = 1; node <= count; node++)); do
        quiet_dns "198.51.100.$node"
        echo "n$node $EPOCHREALTIME" >>came_up
        sleep 0.5
    done
    eventually have_registered $count
    registrations | awk 'NR == FNR { up[$1] = $2; next }
        { print (substr($1, 2) % 2 ? "gated" : "stock"), 1000 * ($2 - up[$1]) }' came_up - >all
    paste <(sed -n 's/^gated //p' all) <(sed -n 's/^stock //p' all) >lags
    row 'Lag: DNS up to registration' ms lags
}

bench_dns_load() {
    local outage queries
    write_resolv_conf
    start wait nodegate wait --only controller
    for outage in 'port closed' NXDOMAIN; do
        sleep 10
        queries=$(datagrams_at_head)
        sleep 30
        note '%.2f queries a second in a long outage (%s)' \
            "$(calculate "($(datagrams_at_head) - $queries) / 30")" "$outage"
        [[ -v pids[dns] ]] || dns_server dns "$HEAD_IP"
    done
}

bench_check_with_no_config() {
    gpu_cluster gpu:8
    devices /dev/nvidia{0..7}
    start_controller
    copy_config_to_node
    echo 'Name=gpu File=/dev/nvidia[0-7]' >/etc/slurm/gres.conf
    for _ in {1..300}; do
        cost 0 nodegate check
        cost 0 scontrol ping
    done | paste -d ' ' - - >costs
    row 'check, against scontrol ping' ms costs 1 5
}

bench_check() {
    set_rails ACTIVE
    fuse_mount server /scratch answer
    printf '%s\n' 'auto = false' '[rdma]' 'ports = 8' '[network]' 'interface = "eth0"' \
        '[mount]' 'path = "/scratch"' '[file]' 'path = "/run/marker"' >/etc/nodegate/nodegate.toml
    checks_as_script /tmp/check.sh
    for _ in {1..300}; do
        cost 0 nodegate check
        cost 0 /tmp/check.sh
        cost 0 nodegate --version
        cost 0 bash -c :
    done | paste -d ' ' - - - - >costs
    row 'check, against a shell script' ms costs 1 5
    row '  against bash -c :' ms costs 1 13
    row '  --version, against bash -c :' ms costs 9 13
    note '%.1f MB resident in its largest process' "$(calculate "$(percentile 50 3 costs) * 1024 / 1e6")"
}

# ready_hold TITLE: the hold, beside the stock start of slurmd that follows it.
ready_hold() {
    # So that gres.conf has settled.
    sleep 2
    for _ in {1..100}; do
        rm -rf /run/nodegate/{released,status.json}
        cost 0 nodegate hold
        cost 0 slurmd -G
    done | paste -d ' ' - - >costs
    row "$1" ms costs 1 5
}

bench_ready_hold() {
    start_cluster
    ready_hold 'hold, configless; against slurmd -G'
    copy_config_to_node
    ready_hold '  with its own slurm.conf'
}

bench_srv() {
    quiet_dns "$HEAD_IP"
    write_resolv_conf
    compile benches/srv.c -O2 -I/opt/nodegate/include -L/opt/nodegate/lib -Wl,-rpath,/opt/nodegate/lib \
        -lnodegate -lresolv
    ./srv 2000 >spans
    row 'SRV lookup, against res_nsearch' ms spans
    for _ in {1..100}; do ./srv nodegate && ./srv glibc; done | paste - - >spans
    row "  a process's first" ms spans
}

bench_srun() {
    start_cluster
    copy_config_to_node
    plugstack optional
    mv /etc/head/plugstack.conf with
    : >without
    cp with /etc/slurm/plugstack.conf
    start_slurmd
    eventually node_is IDLE
    # Steps in one allocation, since waiting for the scheduler would hide the plugin's cost.
    on_head salloc --quiet --no-shell
    srun_with() {
        cp "$1" /etc/slurm/plugstack.conf
        sleep 0.05
        cost 0 srun --jobid=1 true | cut -d ' ' -f 1
    }
    for _ in {1..400}; do
        srun_with with
        srun_with without
        srun_with without
        srun_with with
    done | paste - - - - | awk '{ print $1, $2; print $4, $3 }' >spans
    row 'srun, against no plugin' ms spans
}

# The difference between a long hold and a short one, which leaves out the start.
bench_cpu() {
    gpu_cluster gpu:8
    start_cluster
    copy_config_to_node
    echo 'Name=gpu File=/dev/gpu[0-7]' >/etc/slurm/gres.conf
    devices /dev/gpu{0..7}
    fuse_mount server /scratch answer
    set_rails INIT
    sleep 2
    local awaited=rdma.ports=8
    cpu_ms() {
        cost 1 nodegate hold --set on_timeout=fail --timeout "$1" --set "$awaited" \
            --set network.interface=eth0 --set mount.path=/scratch | cut -d ' ' -f 2
    }
    cpu_row() { printf '%-34s %-3s %9.3f\n' "$1" % "$(calculate "($(cpu_ms 63) - $(cpu_ms 3)) / 600")"; }
    cpu_row 'CPU while a hold waits'

    local number
    for ((number = 0; number < 500; number++)); do
        echo "link add a$number up type veth peer name b$number"
    done | ip -batch -
    python3 -c 'if True:
        import ctypes, os
        for number in range(5000):
            os.makedirs(path := b"/mnt/%d" % number)
            assert not ctypes.CDLL(None).mount(b"tmpfs", path, b"tmpfs", 0, None)'
    cpu_row '  5,000 mounts and 1,000 links'
    set_rails ACTIVE
    awaited=file.path=/run/marker cpu_row '    for a file, and not for ports'
    set_rails INIT

    # About a thousand changes a second.
    while sleep 0.01; do
        printf 'route %s 203.0.113.0/24 dev eth0\n' add del add del add del add del add del
    done | ip -batch - &
    cpu_row '  and routes that keep changing'
}

bench_conf() {
    local lines
    for lines in 1 5000 50000; do
        mkdir $lines
        seq -f 'NodeName=r%.0fn[01-32] CPUs=128 RealMemory=512000 Gres=gpu:a100:4 Feature=ib,nvme' 2 $lines \
            >$lines/slurm.conf
        echo NodeName=n1 >>$lines/slurm.conf
    done
    reading() { cost 0 nodegate check --set auto=false --set "gres.slurm_conf=/tmp/$1/slurm.conf"; }
    for _ in {1..40}; do
        for lines in 1 5000 50000; do reading $lines; done
    done | paste -d ' ' - - - >costs
    awk '{ print $5 - $1, $9 - $1 }' costs >spans
    row '5,000 lines, against 50,000' ms spans
    awk '{ print $7 * 1024 / 1e6, $11 * 1024 / 1e6 }' costs >sizes
    row '  memory' MB sizes
}

# Nearly half of the nodes show a cause, for one of three checks. As cloud nodes, they are not pinged.
bench_head() {
    local check
    SLURM_CONF_LINES=$(seq -f 'NodeName=r%.0fn[01-40] State=CLOUD' 250)$'\nPrivateData=cloud'
    start_controller
    for check in 1:rails 2:scratch 3:gpu; do
        on_head scontrol update "NodeName=r[$((${check%:*} * 40))-$((${check%:*} * 40 + 39))]n[01-40]" \
            "Comment=nodegate: ${check#*:}: 7 of 8 ports active; mlx5_7/1 has no link (since 2026-01-01T00:00:00Z) | rack 4"
    done
    export SLURM_CONF=/etc/head/slurm.conf
    expect_json '.total >= 10000 and (.groups | map(.count)) == [1600, 1600, 1600]' nodegate fleet --json
    for _ in {1..20}; do
        cost 0 nodegate fleet
        cost 0 scontrol --all show node
    done | paste -d ' ' - - >costs
    row 'fleet of 10,000, against scontrol' ms costs 1 5
    for check in {1..64}; do
        printf '[[rdma]]\nnodes = "*%dn?0"\n[[clock]]\nnodes = "r[%d-250]n[01-40]"\n' "$check" "$check"
    done >/etc/nodegate/nodegate.toml
    for _ in {1..20}; do cost 0 nodegate validate --node r250n40; done >spans
    note 'validate of 128 checks with lists, against 10,000 nodes: %.0f ms' "$(percentile 50 1 spans)"
}
