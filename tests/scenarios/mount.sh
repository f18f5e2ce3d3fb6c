# The mount check, and everything else that could touch a filesystem which never answers.
# shellcheck shell=bash

# mounted KEY=VALUE...: one look.
mounted() {
    local settings=("${@/#/--set=mount.}")
    nodegate check --only mount "${settings[@]}"
}

test_an_empty_folder_is_no_mount() {
    expect 1 '/scratch is not mounted: it does not exist' mounted path=/scratch
    mkdir /scratch
    start wait nodegate wait --only mount --set mount.path=/scratch/
    eventually logged wait 'not mounted: it is only a folder of / '
    mount -t tmpfs disk /scratch
    expect_end wait 0
}

test_the_topmost_mount_is_judged_through_links_and_spaces() {
    fuse_mount fs '/my data' answer
    ln -s '/my data' /data
    expect 0 '/data is fuse.faulty from server:/export, and answers' mounted path=/data type=fuse
    mount -t tmpfs cover '/my data'
    expect 1 'is tmpfs, expected lustre or fuse' mounted path=/data type=Lustre,fuse
}

test_writable_proves_a_write_and_leaves_nothing() {
    mkdir /scratch
    mount -t tmpfs -o size=8k disk /scratch
    expect 0 'takes writes' mounted path=/scratch writable=true
    expect 0 '^$' ls -A /scratch
    head -c 8k /dev/zero >/scratch/full
    expect 1 'not writable: no space left' mounted path=/scratch writable=true
    expect 0 '^full$' ls -A /scratch
    mount -o remount,ro /scratch
    expect 1 'not writable: read-only' mounted path=/scratch writable=true
}

test_one_bad_mount_among_several() {
    fuse_mount a /a answer
    fuse_mount b /b stale
    fuse_mount c /c hang
    fuse_mount d /d hang
    printf '[[mount]]\npath = "%s"\ntimeout = 2\n' /a /b /c >/etc/nodegate/nodegate.toml
    echo 'server:/d /d nfs nofail' >/etc/fstab
    expect 1 'ready +mount +/a .*/b is stale.*/c is hung' nodegate check
    not logged d request
}

test_a_cached_stat_is_no_answer() {
    fuse_mount fs /scratch answer
    expect 0 answers mounted path=/scratch
    pkill -USR1 -P $$ faulty-fs
    stat -c %i /scratch
    expect 1 '/scratch is hung' mounted path=/scratch timeout=1
}

test_an_automount_is_triggered() {
    # The kernel's own automount point, which works as autofs does and needs no daemon.
    mkdir /debug
    mount -t debugfs debugfs /debug
    not grep -q tracefs /proc/self/mountinfo
    expect 0 '/debug/tracing is tracefs' mounted path=/debug/tracing type=tracefs
}

test_a_guess_of_fstabs_holds_for_a_while() {
    without_slurmd
    printf 'server:/%s\n' 'a /a nfs defaults' 'b /b gpfs noauto' 'c /c nfs nofail' 'd /d nfs noauto' \
        >/etc/fstab
    fuse_mount a /a answer
    fuse_mount b /b hang
    expect_json '[.checks[].name] == ["mount:/a", "mount:/b", "mount", "kernel"] and .checks[2].state == "skipped"' \
        nodegate check --json --timeout 1
    expect 0 'warning: mount:/b: no longer waited for, since it was only a guess.*releasing slurmd' \
        nodegate hold --set on_timeout=fail --timeout 1
    rm -r /run/nodegate /var/lib/nodegate
    expect 0 '1 optional check not ready' nodegate wait --set guess_timeout=1 --timeout 7d
}

# ends_cleanly STATUS PATTERN COMMAND...: it answers and exits, so no thread of its own is stuck.
ends_cleanly() {
    start command "${@:3}"
    expect_end command "$1"
    logged command "$2"
}

test_slurms_files_on_a_dead_mount() {
    fuse_mount dead /dead hang
    local wait=(nodegate wait --timeout 1 --set rdma.ports=1)
    rdma_port mlx5_0 ACTIVE
    SLURM_CONF=/dead/slurm.conf ends_cleanly 1 'did not answer.*is a mount stuck' "${wait[@]}"
    logged command 'rdma ready'
    ln -s /absent/slurm.conf /etc/slurm/slurm.conf
    ends_cleanly 1 'there is no /etc/slurm/slurm.conf' "${wait[@]}"
    rm /etc/slurm/slurm.conf
    echo 'Include /dead/nodes.conf' >/etc/slurm/slurm.conf
    ends_cleanly 1 'a file that they include did not answer' "${wait[@]}"
    rm /etc/slurm/slurm.conf
    ln -sT /dead/slurm.conf /etc/slurm/slurm.conf
    ends_cleanly 1 'slurm.conf did not answer.*is a mount stuck' "${wait[@]}"
}

test_our_own_config_or_path_on_a_dead_mount() {
    fuse_mount dead /dead hang
    ends_cleanly 0 'cannot read the file: it did not answer' nodegate hold --config /dead/nodegate.toml --only mount
    ends_cleanly 1 'no SRV record' env "PATH=/dead/bin:$PATH" /opt/nodegate/bin/nodegate check
}

test_our_own_folder_on_a_dead_mount() {
    fuse_mount dead /etc/nodegate hang
    ends_cleanly 0 'nodegate.toml: cannot read the file: it did not answer' nodegate hold --set network.interface=eth0 --only network
    logged command 'network ready'
}

test_a_slurm_command_that_blocks() {
    fuse_mount dead /dead hang
    script /usr/local/sbin/slurmd 'exec stat -f /dead'
    # With both names, the answer depends on slurmd's release.
    start_dns "--srv-host=_slurmctld._tcp,ctl.$DOMAIN,6817"
    write_resolv_conf
    for _ in 1 2 3; do
        ends_cleanly 1 'timed out' \
            nodegate wait --timeout 1 --only controller --set slurmd_path=/usr/local/sbin/slurmd
    done
    eventually says '^1$' stuck_processes
}

test_a_name_lookup_that_never_returns() {
    ln -sf /dead/hosts /etc/hosts
    fuse_mount dead /dead hang
    ends_cleanly 1 'the lookup of ctl did not answer' nodegate wait --only dns --set dns.host=ctl --timeout 1
}

test_a_sysfs_read_that_is_stuck_in_firmware() {
    rdma_port mlx5_0 ACTIVE
    fuse_mount firmware /sys/class/infiniband/mlx5_0/ports/1 hang
    for _ in 1 2 3; do
        ends_cleanly 1 "a card's firmware may be stuck" nodegate wait --set auto=false --set rdma.ports=1 --timeout 1
    done
    eventually says '^1$' stuck_processes
}

test_the_forms_that_sites_put_in_fstab() {
    local point
    printf '%s\n' 'fs@tcp:/x /fsx lustre _netdev,noauto,x-systemd.automount' 'gpfs0 /gpfs gpfs rw,dev=gpfs0,noauto' \
        'sft.example /cvmfs/sft cvmfs defaults' 'nas:/home /home nfs defaults,nofail' >/etc/fstab
    mkdir -p /fsx /gpfs /cvmfs/sft
    expect 0 '/fsx.*/gpfs.*/cvmfs/sft.*/home' nodegate init
    for point in /fsx /gpfs /cvmfs/sft; do
        expect 1 "waiting +mount[^ ]* +$point is not mounted" nodegate check --only mount
        mount -t tmpfs tmpfs "$point"
    done
    expect 0 'warning: .*in fstab with nofail, and not mounted: /home' nodegate check --only mount
    mount -t tmpfs tmpfs /home
    expect_json '.state == "ready" and .warnings == []' nodegate check --only mount --json
}

test_free_space() {
    local check=(nodegate check --only mount --set mount.path=/mnt)
    mount -t tmpfs -o size=10m tmpfs /mnt
    head -c 9M /dev/zero >/mnt/old
    expect 1 'waiting .*/mnt has 1.0 MiB of 10.0 MiB free, expected 20%' "${check[@]}" --set mount.min_free=20%
    expect 1 'expected 2.0 MiB' "${check[@]}" --set mount.min_free=2M
    expect 0 'has 1.0 MiB of 10.0 MiB free' "${check[@]}" --set mount.min_free=10%
}

test_a_plain_folder_has_room_and_takes_writes() {
    expect 0 '/tmp is a folder of / .*free, and takes writes' mounted path=/tmp min_free=1K writable=true
    expect 1 '/tmp has .* free, expected 1.0 PiB' mounted path=/tmp min_free=1P
    expect 1 'only a folder' mounted path=/tmp
    expect 1 'only a folder' mounted path=/tmp min_free=1K type=overlay
}

test_a_bare_mount_point_is_no_plain_folder() {
    mkdir /scratch
    expect 1 'only a folder' mounted path=/scratch min_free=1K
    mkdir -m 1777 /scratch/tmp
    expect 0 'is a folder' mounted path=/scratch/tmp min_free=1K
    echo '/dev/nvme0n1 /scratch xfs defaults' >/etc/fstab
    expect 1 'only a folder' mounted path=/scratch/tmp min_free=1K
}

test_writable_under_root_squash() {
    fuse_mount home /home squashed
    fuse_mount apps /apps answer
    expect 0 'read-write, though not for this user' mounted path=/home writable=true
    expect 1 'not writable: read-only' mounted path=/apps writable=true
    mount -i -o remount,bind,ro /home
    expect 1 'not writable: read-only' mounted path=/home writable=true
}

# share_in_fstab OPTIONS: /scratch, with room for one file.
share_in_fstab() {
    echo "server:/scratch /scratch nfs $1" >/etc/fstab
    mkdir -p /scratch
    mountpoint -q /scratch || mount -t tmpfs -o nr_inodes=2 server:/scratch /scratch
}

test_a_read_only_mount_is_compared_with_fstab() {
    share_in_fstab defaults
    mount -i -o remount,ro --options-mode ignore /scratch
    expect 1 'waiting +mount:/scratch .*is read-only, although fstab' nodegate check --only mount
    expect 1 'is read-only, although fstab' mounted path=/scratch
    expect 0 answers mounted path=/scratch writable=false
    share_in_fstab ro
    expect 0 answers nodegate check --only mount
}

test_what_was_never_meant_for_writing_passes() {
    printf '%s\n' 'server:/apps /apps nfs rw' 'server:/image /image nfs rw' 'sft.example /cvmfs cvmfs defaults' \
        '/dev/sdb /mnt ext4 _netdev' >/etc/fstab
    fuse_mount apps /apps answer
    fuse_mount image /image image
    mkdir /cvmfs
    mount -t tmpfs -o ro,nr_inodes=1 cvmfs2 /cvmfs
    devices /dev/sdb
    mount -t tmpfs -o ro /dev/sdb /mnt
    attributes /sys/class/block/sdb ro=1
    expect_json '[.checks[].state] == ["ready", "ready", "ready", "ready"]' nodegate check --only mount --json
    attributes /sys/class/block/sdb ro=0
    expect 1 '/mnt is read-only' nodegate check --only mount
}

test_a_mount_that_turns_read_only_drains_the_node() {
    mount -t tmpfs disk /mnt
    watch_config drain '[mount]' 'path = "/mnt"'
    start_cluster
    boot_and_watch
    drains_and_returns '*/mnt has turned read-only*' \
        'mount -o remount,ro /mnt; expect 1 "has turned read-only" nodegate check' 'mount -o remount,rw /mnt'
}

test_a_mount_that_is_read_only_from_the_next_boot_on_passes() {
    mount -t tmpfs disk /mnt
    without_slurmd
    expect 0 'releasing slurmd' nodegate hold --set mount.path=/mnt
    mount -o remount,ro /mnt
    expect 1 'has turned read-only' mounted path=/mnt
    rm -r /run/nodegate
    expect 0 answers mounted path=/mnt
}

test_no_job_starts_on_a_mount_without_inodes() {
    share_in_fstab rw
    touch /scratch/old
    start_cluster
    submit 'touch /scratch/new'
    start_gated_slurmd
    eventually logged slurmd '/scratch has no inodes left'
    throughout 2 job_is 1 PENDING
    rm /scratch/old
    eventually job_is 1 COMPLETED
}

test_a_filesystem_that_counts_no_inodes_has_enough() {
    mount -t tmpfs -o nr_inodes=0 disk /mnt
    expect 0 '^0 0$' stat -f -c '%c %d' /mnt
    expect 0 answers mounted path=/mnt
}

full_test_stock_slurm_loses_jobs_to_a_mount_that_is_read_only_or_out_of_inodes() {
    share_in_fstab rw
    touch /scratch/old
    start_cluster
    start_slurmd
    submit 'touch /scratch/new'
    eventually job_is 1 FAILED
    logged job-1 'No space left'
    rm /scratch/old
    mount -i -o remount,ro --options-mode ignore /scratch
    submit 'touch /scratch/new'
    eventually job_is 2 FAILED
    logged job-2 'Read-only'
    eventually node_is IDLE
}

# serves_with_a_squashed_share COMMAND...: it starts slurmd, on a node with a share that squashes root, and a plain /tmp.
serves_with_a_squashed_share() {
    fuse_mount home /home squashed
    start_cluster
    submit 'touch /tmp/new && stat -f /home'
    "$@"
    eventually job_is 1 COMPLETED
}

full_test_stock_slurm_serves_with_a_squashed_share_and_a_plain_tmp() { serves_with_a_squashed_share start_slurmd; }

test_nhcs_filesystem_checks_as_the_manual_maps_them() {
    printf '%s\n' '[[mount]]' 'path = "/home"' 'type = "fuse"' 'writable = true' \
        '[[mount]]' 'path = "/tmp"' 'min_free = "5%"' >/etc/nodegate/nodegate.toml
    serves_with_a_squashed_share start_gated_slurmd
}

test_files_by_pattern_and_count() {
    start wait nodegate wait --only file --set 'file.pattern=/dev/accel[0-9]*' --set file.count=2
    devices /dev/accel0
    ln -s nowhere /dev/accel1
    eventually logged wait 'found 1 of 2 files like /dev/accel'
    devices /dev/accel10
    expect_end wait 0
    fuse_mount dead /dead hang
    ends_cleanly 1 '/dead/\* is hung' nodegate wait --only file --set 'file.pattern=/dead/*' --timeout 1
}

test_a_dead_mount_that_comes_over_a_local_file_goes_to_the_worker() {
    mkdir /late
    start wait nodegate wait --set auto=false --set file.path=/late/marker --set file.timeout=1
    eventually logged wait 'cannot find /late/marker'
    fuse_mount dead /late hang
    # A stuck thread could not say so.
    eventually logged wait '/late/marker is hung'
}
