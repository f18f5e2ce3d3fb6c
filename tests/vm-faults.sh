# A real kernel's log and real reboots. The node is a guest in qemu, with no disk for nodegate's
# state, and the controller is outside it.
# shellcheck shell=bash disable=SC2154,SC2016,SC2034 # lab.sh shares its variables; scripts expand their own.

# shellcheck source=tests/vm.sh
source /src/tests/vm.sh

# The guest's first process. It runs the commands that come on its second serial port.
guest_init() {
    export TERM=dumb PATH=/opt/nodegate/bin:/usr/sbin:/usr/bin
    local folder command
    for folder in /tmp /run /var/lib/nodegate /var/spool/slurmd; do
        mkdir -p $folder && mount -t tmpfs -o mode=755 tmpfs $folder
    done
    modprobe -a virtio_blk e1000e
    hostname n1
    ip -batch - <<<$'link set lo up\nlink set eth0 up\naddress add 10.0.2.15/24 dev eth0\nroute add default via 10.0.2.2'
    # The controller reaches the guest through that address of the lab node.
    ip address add 192.0.2.11/32 dev lo
    mount -t ext4 -o errors=remount-ro /dev/vda /mnt
    mount -t xfs /dev/vdb /media
    [[ ! -e /mnt/stays-broken ]] || xfs_io -xc shutdown /media
    mkdir /run/munge
    (umask 077 && echo "$SHARED_KEY" | base64 -d >/run/munge/key)
    munged --force --key-file=/run/munge/key
    (nodegate hold && exec slurmd -D 2>/tmp/slurmd.log) &
    nodegate watch &
    stty -F /dev/ttyS1 raw -echo
    exec 3</dev/ttyS1
    echo 'The guest has booted.'
    while read -r -u 3 command; do eval "$command"; done
}

in_vm() { echo "$*" >/tmp/serial.in; }

boots_are() { (($(grep -c 'The guest has booted' /var/log/lab/console || true) == $1)); }

# boot_guest CONFIG_LINES...
boot_guest() {
    PATIENCE=300
    script /usr/local/bin/reboot-node 'echo b >/proc/sysrq-trigger'
    conf_lines RebootProgram=/usr/local/bin/reboot-node ResumeTimeout=300
    start_cluster
    copy_config_to_node
    printf '%s\n' "$@" >"$CONFIG"
    truncate -s 320M /tmp/{ext4,xfs}
    mkfs.ext4 -q /tmp/ext4
    mkfs.xfs -q /tmp/xfs
    mkfifo /tmp/serial.{in,out}
    script /guest 'source /src/tests/vm-faults.sh' "SHARED_KEY='$(base64 -w 0 /run/munge/key)'" guest_init
    qemu_arguments printk.devkmsg=on
    start console "${QEMU[@]}" -display none -serial stdio -serial pipe:/tmp/serial \
        -monitor unix:/tmp/monitor,server,nowait \
        -drive file=/tmp/ext4,format=raw,if=virtio -drive file=/tmp/xfs,format=raw,if=virtio \
        -netdev "user,id=net,hostfwd=tcp:$NODE_IP:6818-:6818" -device e1000e,bus=x16,netdev=net,romfile= </dev/null
    eventually boots_are 1
    eventually node_is IDLE
}

drains_until_resumed() {
    eventually reason_is "nodegate: kernel: $1"
    echo "      $(node_line Reason)"
    # A resume is for the events that the watch has seen the drain show.
    sleep 12
    resume
    eventually node_is IDLE
    throughout 12 not node_has DRAIN
}

kernel_lines() {
    boot_guest
    in_vm 'for level in "" "<0>" "<3>"; do echo "${level}EXT4-fs (vda): Remounting filesystem read-only" >/dev/kmsg; done'
    in_vm 'echo "Written: $(dmesg | grep -c Remounting); $(nodegate check --only kernel | grep kernel)"'
    eventually logged console 'Written: 3; +ready +kernel'
    submit true
    eventually job_is 1 COMPLETED
    node_is IDLE

    in_vm 'echo test >/sys/fs/ext4/vda/trigger_fs_error'
    drains_until_resumed 'disk vda: its filesystem has been shut down*'

    # The log overruns while the watch cannot read it.
    in_vm 'watch=$(pgrep -f "^nodegate watch"); kill -STOP $watch'
    in_vm 'for line in {1..1000}; do printf "<7>%0900d\n" $line >/dev/kmsg; done'
    in_vm 'xfs_io -xc shutdown /media; kill -CONT $watch'
    drains_until_resumed 'disk vdb: its filesystem has been shut down*'
    logged console 'the kernel has dropped lines'

    # In the port that the node's network card is behind.
    python3 -c 'import socket, time
monitor = socket.socket(socket.AF_UNIX)
monitor.connect("/tmp/monitor")
monitor.sendall(b"pcie_aer_inject_error x16 MALF_TLP\n")
time.sleep(1)'
    eventually logged console 'kernel failed: PCI device 0000:00:02.0: a fatal PCIe error; reboot the node'
    echo 'ok    vm::kernel_lines'
}

real_reboots() {
    boot_guest 'cure = "reboot"'
    in_vm 'xfs_io -xc shutdown /media'
    eventually node_has DRAIN
    submit 'touch /media/works'
    eventually job_is 1 COMPLETED
    boots_are 2

    in_vm 'touch /mnt/stays-broken; sync; xfs_io -xc shutdown /media'
    eventually boots_are 3
    submit true
    eventually reason_is 'nodegate: kernel: disk vdb: * \[reboots *Z *Z] \[waits for a person]'
    echo "      $(node_line Reason)"
    throughout 30 reason_is '*\[waits for a person]'
    boots_are 3
    job_is 2 PENDING
    echo 'ok    vm::real_reboots'
}
