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
    expect_json '[.checks[].name] == ["mount:/a", "mount:/b", "mount"] and .checks[2].state == "skipped"' \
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
