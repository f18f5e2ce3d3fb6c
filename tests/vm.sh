# Real sysfs, PCIe, NFS, autofs and cgroup v2, on Debian's kernel in qemu. The guest has the lab node's files as its root.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

# qemu_arguments [KERNEL_ARGUMENT]: sets QEMU, for a guest with one PCIe slot that runs /guest.
# shellcheck disable=SC2120 # vm-faults.sh passes one.
qemu_arguments() {
    local kernels=(/boot/vmlinuz-*) root='root=root rootfstype=9p rootflags=trans=virtio,cache=loose rw'
    printf '%s\n' virtio_pci 9pnet_virtio 9p >/etc/initramfs-tools/modules
    printf 'MODULES=list\nCOMPRESS=gzip\n' >/etc/initramfs-tools/conf.d/lab
    mkinitramfs -o /initrd "${kernels[0]#*-}" 2>/var/log/lab/initramfs
    QEMU=(qemu-system-x86_64 -m 1024 -smp 2 -nic none -machine q35
        -device 'pcie-root-port,id=x16,chassis=1,x-width=16'
        -virtfs 'local,path=/,mount_tag=root,security_model=passthrough,multidevs=remap'
        -kernel "${kernels[0]}" -initrd /initrd -append "console=ttyS0 quiet panic=-1 $root init=/guest $*")
}

# in_guest FUNCTION
in_guest() {
    script /guest 'source /src/tests/lab/lab.sh' 'source /src/tests/vm.sh' \
        "(set_up_guest; $1; touch /passed) &" wait 'sync; echo o >/proc/sysrq-trigger; read -r _'
    qemu_arguments
    timeout 280 "${QEMU[@]}" -nographic -no-reboot -device e1000e,bus=x16,romfile= &>/var/log/lab/console </dev/null
    test -e /passed
    echo "ok    vm::$1"
}

set_up_guest() {
    trap 'fail "\"$BASH_COMMAND\" exited with $?"' ERR
    export PATH=/opt/nodegate/bin:/usr/sbin:/usr/bin
    mount -t tmpfs tmpfs /tmp
    mkdir /tmp/logs
    mount --bind /tmp/logs /var/log/lab
    ip link set lo up
    echo 'auto = false' >/etc/nodegate/nodegate.toml
}

soft_roce() {
    local roce=(--set rdma.link_layer=ethernet)
    modprobe -a rdma_rxe veth
    start wait nodegate wait "${roce[@]}"
    eventually logged wait 'there is no RDMA device'
    ip link add v0 type veth peer name v1
    ip link set v1 up
    rdma link add rxe0 type rxe netdev v0
    eventually logged wait 'rxe0/1 has no link'
    ip link set v0 up
    eventually logged wait 'rxe0/1 is active, but v0 has no address'
    ip address add 198.51.100.1/24 dev v0
    expect_end wait 0
    expect 1 'not counted: rxe0 \(Ethernet RDMA\)' nodegate check --set rdma.ports=1
    expect 1 'runs at [0-9.]+ Gb/s, expected 400' nodegate check "${roce[@]}" --set rdma.min_rate=400

    nodegate init >/tmp/init.toml
    rdma dev set rxe0 name renamed0
    expect 0 '1 port active: renamed0/1' nodegate check --config /tmp/init.toml --only rdma

    # The marker keeps the wait going, so that it sees all that follows.
    start wait nodegate wait "${roce[@]}" --set file.path=/tmp/marker
    eventually logged wait 'rdma ready'
    ip link set v0 down
    eventually logged wait 'renamed0/1 has no link'
    # This would block if nodegate held the device open.
    rdma link delete renamed0
    eventually logged wait 'there is no RDMA device'
    touch /tmp/marker
    throughout 1 is_running wait
    ip link set v0 up
    rdma link add rxe1 type rxe netdev v0
    expect_end wait 0
}

start_nfs_server() {
    modprobe nfsd
    mount -t nfsd nfsd /proc/fs/nfsd
    mount -t tmpfs tmpfs /var/lib/nfs
    mkdir /tmp/export
    touch /var/lib/nfs/etab
    exportfs -o rw,fsid=0,no_root_squash,insecure 127.0.0.1:/tmp/export
    start mountd rpc.mountd --foreground --no-nfs-version 3
    serve_nfs
}

serve_nfs() { rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 2; }

hard_nfs() {
    local nfs=(--set mount.path=/mnt --set mount.type=nfs --set mount.timeout=5)
    start_nfs_server
    start wait nodegate wait "${nfs[@]}" --set mount.writable=true
    eventually logged wait '/mnt is not mounted'
    mount -t nfs -o hard,vers=4.2,timeo=10 127.0.0.1:/ /mnt
    expect_end wait 0
    expect 0 '^$' ls -A /tmp/export
    script /mnt/nhc true

    rpc.nfsd 0
    for _ in 1 2 3; do
        expect 1 '/mnt is hung.*/mnt/nhc is hung' nodegate check "${nfs[@]}" \
            --set command.run=/mnt/nhc --set command.timeout=5
    done
    # NFS, unlike FUSE, lets a killed caller go.
    eventually not pgrep -f nodegate-worker
    start wait nodegate wait "${nfs[@]}"
    eventually logged wait '/mnt is hung'
    serve_nfs
    expect_end wait 0
}

automount() {
    start_nfs_server
    modprobe autofs4
    echo '/auto /etc/auto.lab' >/etc/auto.master
    echo 'data -fstype=nfs,nobind,port=2049,vers=4.2 127.0.0.1:/' >/etc/auto.lab
    start automount setsid /usr/sbin/automount --foreground
    eventually grep -q ' /auto autofs' /proc/mounts
    expect 0 '/auto/data is nfs4' nodegate wait --set mount.path=/auto/data --timeout 60
    expect 1 '/auto/absent is not mounted' nodegate check --set mount.path=/auto/absent
}

# The card is qemu's e1000e, which claims x1, in a slot of x16. Only its RDMA port is a stand-in.
pcie() {
    local card=(/sys/bus/pci/devices/0000:01:00.0) check=(nodegate check --json)
    [[ $(cat "${card[0]}"/{current,max}_link_width "${card[0]}/../max_link_width" | xargs) == '1 1 16' ]]
    mount -t tmpfs tmpfs /sys/class
    rdma_port card0 ACTIVE
    ln -s "${card[0]}" /sys/class/infiniband/card0/device
    expect_json '.state == "ready" and .warnings == []' "${check[@]}" --set rdma.ports=1
    expect_json '.state == "ready" and .warnings == []' "${check[@]}" --set rdma.min_pcie_width=1
    expect 3 'card0/1 has a PCIe link of x1, expected x16' "${check[@]}" --set rdma.min_pcie_width=16
    # A function of the root complex has no link.
    ln -sfn /sys/bus/pci/devices/0000:00:1f.2 /sys/class/infiniband/card0/device
    expect 0 'does not show its PCIe width' "${check[@]}" --set rdma.min_pcie_width=16
}

# cgroup_v2_cluster [CGROUP_CONF_LINE]: boots systemd, and leaves slurmd stopped.
cgroup_v2_cluster() {
    rm /etc/nodegate/nodegate.toml
    modprobe veth
    power_on
    write_slurm_conf
    printf '%s\n' CgroupPlugin=cgroup/v2 "$@" >/etc/head/cgroup.conf
    start_munged
    start_slurmctld
    copy_config_to_node
    submit true
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo '+cpuset +cpu +memory' >/sys/fs/cgroup/cgroup.subtree_control
    umount /sys/fs/cgroup
    boot_systemd systemd-journald.socket
}

# loses_slurmd_until ITS_ERROR OUR_MESSAGE CURE...: as `compare` does in lab/needs.sh.
loses_slurmd_until() {
    in_systemd systemctl start slurmd || true
    eventually unit_is slurmd failed
    journal_has "slurmd-n1: .*$1"
    in_systemd nodegate-setup on
    in_systemd systemctl start --no-block slurmd
    eventually journal_has "slurmd waiting: CgroupPlugin: $2"
    in_systemd "${@:3}"
    eventually job_is 1 COMPLETED
}

system_bus() {
    cgroup_v2_cluster
    loses_slurmd_until dbus 'cgroup/v2 needs the system bus' systemctl start dbus
}

cgroup_mount() {
    cgroup_v2_cluster CgroupMountpoint=/mnt
    in_systemd systemctl start dbus
    loses_slurmd_until /mnt 'no cgroup2 filesystem is mounted on /mnt' mount --bind /sys/fs/cgroup /mnt
}
