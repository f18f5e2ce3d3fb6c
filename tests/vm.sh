# Real sysfs, NFS and autofs, on Debian's kernel in qemu. The guest has the lab node's files as its root.
# shellcheck shell=bash disable=SC2154 # lab.sh declares the rest.

# in_guest FUNCTION
in_guest() {
    local kernels=(/boot/vmlinuz-*)
    printf '%s\n' virtio_pci 9pnet_virtio 9p >/etc/initramfs-tools/modules
    printf 'MODULES=list\nCOMPRESS=gzip\n' >/etc/initramfs-tools/conf.d/lab
    mkinitramfs -o /initrd "${kernels[0]#*-}" 2>/var/log/lab/initramfs
    script /guest 'source /src/tests/lab/lab.sh' 'source /src/tests/vm.sh' \
        "(set_up_guest; $1; touch /passed) &" wait 'sync; echo o >/proc/sysrq-trigger; read -r _'
    timeout 280 qemu-system-x86_64 -m 1024 -smp 2 -nographic -no-reboot -nic none \
        -virtfs local,path=/,mount_tag=root,security_model=passthrough,multidevs=remap \
        -kernel "${kernels[0]}" -initrd /initrd \
        -append 'console=ttyS0 quiet panic=-1 root=root rootfstype=9p rootflags=trans=virtio,cache=loose rw init=/guest' \
        &>/var/log/lab/console </dev/null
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
