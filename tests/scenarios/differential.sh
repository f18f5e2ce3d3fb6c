# nodegate against real Slurm: on each pair of files, "ready" must mean "registers as valid".
# shellcheck shell=bash disable=SC2034 # The lab reads the variables.

disagreements=() valid_pairs=0 invalid_pairs=0

prepare() {
    start_munged
    devices /dev/nvidia{0..9} /dev/gpu{08..11} /dev/dri/renderD{128,136} /dev/nic{0,1} \
        /dev/nvidia-caps/nvidia-cap{1..4}
    mkdir -p /etc/head/sub
    export SLURM_CONF=/etc/head/slurm.conf
    # The records below have more CPUs than the lab may have.
    TRUST=SlurmdParameters=config_overrides
}

has_verdict() { has_ended slurmd || says 'SlurmdStartTime=[0-9]|INVALID_REG' on_head scontrol show node n1; }

slurms_verdict() {
    verdict=invalid
    rm -rf /var/spool/slurmctld/* /var/spool/slurmd/*
    start_on_head slurmctld slurmctld -D
    eventually has_come_up_or_died
    is_running slurmctld || return 0
    start_slurmd
    eventually has_verdict
    if is_running slurmd && node_is IDLE; then verdict=valid; fi
    halt slurmd slurmctld
}

has_come_up_or_died() { has_ended slurmctld || says :6817 on_head ss -Hltn; }

# pair NODE_KEYS GRES_CONF_LINES...: BEFORE holds more lines for slurm.conf.
pair() {
    local ours=valid verdict types=${TYPES-gpu,mps,shard,nic,qpu}
    NODE_KEYS="Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 $1"
    [[ $TRUST ]] || NODE_KEYS=$1
    SLURM_CONF_LINES=$(printf '%s\n' "${types:+GresTypes=$types}" "$TRUST" "${BEFORE-}")
    write_slurm_conf
    rm -f /etc/head/gres.conf
    (($# == 1)) || printf '%b' "${@:2}" >/etc/head/gres.conf
    nodegate check --only node,gres,gpu >ours 2>&1 || ours=invalid
    slurms_verdict
    if [[ $verdict == valid ]]; then ((++valid_pairs)); else ((++invalid_pairs)); fi
    [[ $ours == "$verdict" ]] || disagreements+=("line ${BASH_LINENO[0]}: Slurm says $verdict"
        "$(<ours)" "$(grep -hE 'error|fatal' /var/log/lab/slurm{d,ctld} | grep -iE 'gres|gpu|fatal' || true)")
}

# all_agree AT_LEAST_VALID AT_LEAST_INVALID
all_agree() {
    rm -f /var/log/lab/*
    ((${#disagreements[@]} == 0)) || fail "$(printf '%s\n' "${disagreements[@]}")"
    ((valid_pairs >= $1 && invalid_pairs >= $2)) || fail "$valid_pairs valid, $invalid_pairs invalid"
}

test_counts_files_and_types() {
    prepare
    pair Gres=gpu:3 'Name=gpu File=/dev/nvidia[0-2]\n'
    pair Gres=gpu:3 'Name=gpu Count=0\n'
    pair Gres=gpu:3
    pair Gres=gpu:3 ''
    pair Gres=gpu:3 'Name=gpu Count=3\n'
    pair Gres=gpu:3 'Name=gpu File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:3 'Name=gpu File=/dev/nvidia[0-9]\n'
    pair Gres=gpu:10 'Name=gpu File=/dev/nvidia[0-9]\n'
    pair Gres=gpu:4 'Name=gpu Files=/dev/gpu[08-11] Count=4\n'
    pair Gres=gpu:2 'Name=gpu File=/dev/nvidia[0-1] Count=3\n'
    pair Gres=gpu:2 'Name=gpu File=/dev/dri/renderD[128,136]\n'
    pair Gres=gpu:2 'Name=gpu File=/dev/nvidia0,/dev/nvidia5\n'
    pair Gres=gpu:2 'Name=gpu File=/dev/nvidia0\n' 'Name=gpu File=/dev/nvidia0\n'
    pair Gres=gpu:1 'Name=gpu Count=0\n' 'Name=gpu File=/dev/nvidia0\n'
    pair Gres=gpu 'Name=gpu File=/dev/nvidia0\n'
    pair Gres=gpu:0
    pair '' 'Name=gpu File=/dev/nvidia0\n'
    pair Gres=gpu:t1:1 'Name=gpu Type=t1 Cores=0\n'
    pair Gres=gpu:a:2,gpu:b:1 'Name=gpu Type=a File=/dev/nvidia[0-1]\n' 'Name=gpu Type=b File=/dev/nvidia2\n'
    pair Gres=gpu:a:1,gpu:b:2 'Name=gpu Type=a File=/dev/nvidia[0-1]\n' 'Name=gpu Type=b File=/dev/nvidia2\n'
    pair Gres=gpu:a:1,gpu:a:1 'Name=gpu Type=a File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:3 'Name=gpu Type=a File=/dev/nvidia[0-1]\n' 'Name=gpu Type=b File=/dev/nvidia2\n'
    pair Gres=gpu:a:2 'Name=gpu File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:2 'Name=gpu Type=a File=/dev/nvidia0\n' 'Name=gpu File=/dev/nvidia1\n'
    pair Gres=gpu:a:1,gpu:1 'Name=gpu Type=a File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:A100:2 'Name=gpu Type=a100 File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:A100:2 'Name=gpu Type=a100 File=/dev/nvidia0\n' 'Name=gpu Type=a100 File=/dev/nvidia1\n'
    pair Gres=gpu:a:no_consume:2 'Name=gpu Type=a File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:3g.20gb:2 'Name=gpu Type=3g.20gb MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap'{'[1-2]','[3-4]'}'\n'
    TYPES=gpu pair Gres=gpu:2 'Name=gpu MultipleFiles=/dev/nvidia[0-1]\n'
    pair Gres=gpu:1 'Name=gpu MultipleFiles=/dev/nvidia0\n'
    all_agree 12 12
}

test_shares_and_other_resources() {
    prepare
    local gpus='Name=gpu File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:1,mps:24 'Name=gpu File=/dev/nvidia0\n' 'Name=mps Count=24 File=/dev/nvidia0\n'
    pair Gres=gpu:2,mps:24 'Name=gpu File=/dev/nvidia0\n' 'Name=mps Count=24 File=/dev/nvidia0\n'
    pair Gres=gpu:2,shard:32 "$gpus" 'Name=shard Count=32\n'
    pair Gres=gpu:2,shard:32 "$gpus"
    pair Gres=gpu:2,shard:32 "$gpus" 'Name=shard Count=16\n'
    pair Gres=gpu:2,shard:32 "$gpus" 'Name=shard Count=32 File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:2,shard:33 "$gpus" 'Name=shard Count=33 File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:2,shard:32 "$gpus" 'Name=shard Count=16 File=/dev/nvidia0\n'
    pair Gres=gpu:2,shard:32 "$gpus" 'Name=shard Count=32 File=/dev/nvidia5\n'
    pair Gres=shard:32 'Name=shard Count=32\n'
    pair Gres=qpu:2 'Name=qpu Count=2\n'
    pair Gres=qpu:2
    pair Gres=qpu:2 'Name=QPU Count=2\n'
    pair Gres=qpu:A:2 'Name=qpu Type=a Count=2\n'
    pair Gres=nic:2 'Name=nic File=/dev/nic0\n'
    pair Gres=nic:2 'Name=nic File=/dev/nic0,/dev/nic0\n'
    pair Gres=qpu:4G 'Name=qpu Count=4gib Flags=CountOnly\n'
    pair Gres=qpu:2 'Name=qpu Count=2x\n'
    pair Gres=qpu:2 'Name=qpu Count=1\n' 'Name=qpu Count=1\n'
    pair Gres=nic:2 'Name=nic File=/dev/nic[0-1]\n'
    pair Gres=gpu:2 "$gpus" 'Name=fpga Count=1\n'
    TYPES='' pair '' 'this file is never read\n'
    all_agree 8 6
}

test_grammar() {
    prepare
    echo 'Name=gpu File=/dev/nvidia1' >/etc/head/more.conf
    echo 'Name=gpu File=/dev/nvidia[0-1]' >/etc/head/sub/inner.conf
    echo 'Name=gpu Count=0' >/etc/head/inner.conf
    echo 'Include inner.conf' >/etc/head/sub/outer.conf
    echo 'NodeName=DEFAULT Gres=gpu:2' >/etc/head/nodes-lab.conf
    local gpus='Name=gpu File=/dev/nvidia[0-1]'
    pair Gres=gpu:2 "$gpus"
    pair Gres=gpu:2 '# note\r\n\r\n' "$gpus # caf\xe9\r\n"
    pair Gres=gpu:2 '\xef\xbb\xbf' "$gpus\n"
    pair Gres=gpu:2 '  NAME = gpu\tfile="/dev/nvidia[0-1]"\n'
    pair Gres=gpu:2 'Name=GPU File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:2 'Name=gpu \\ # goes on\n' ' File=/dev/nvi\\\n' 'dia[0-1]\n'
    pair Gres=gpu:2 'Name=gpu # does not go on \\\n' 'File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:2 "$gpus Colour=red\n"
    pair Gres=gpu:2 "$gpus stray\n"
    pair Gres=gpu:2 "$gpus NodeName=n1\n"
    pair Gres=gpu:2 'Name=gpu File=/dev/nvidia5 File=/dev/nvidia[0-1]\n'
    pair Gres=gpu:2 "NodeName=login,n[1-4] $gpus\n" 'NodeName=n[5-9] Name=gpu File=/dev/absent\n'
    pair Gres=gpu:2 "NodeName=n[01-04] $gpus\n"
    pair Gres=gpu:2 "NodeName=DEFAULT $gpus\n"
    pair Gres=gpu:2 "$gpus\n" 'NodeName=n9 Name=gpu Colour=red\n'
    pair Gres=gpu:2 'NodeName=n1 Name=gpu File=/dev/nvidia1\n' 'Name=gpu File=/dev/nvidia0\n'
    pair Gres=gpu:2 'AutoDetect=nvml\n' "NodeName=n1 AutoDetect=off $gpus\n"
    pair Gres=gpu:2 'Name=gpu File=/dev/nvidia0\n' 'INCLUDE more.conf\n'
    pair Gres=gpu:2 'Name=gpu File=/dev/nvidia0\n' ' Include more.conf\n'
    pair Gres=gpu:2 'Include sub/outer.conf\n'
    BEFORE='Include nodes-%c.conf' pair '' "$gpus\n"
    BEFORE='Include nodes-%c.conf' pair '' 'Name=gpu File=/dev/nvidia0\n'
    BEFORE=$'nodename=default gres=gpu:8\nNodeName=DEFAULT Weight=3' pair Gres=gpu:2 "$gpus\n"
    BEFORE=$'nodename=default gres=gpu:8\nNodeName=DEFAULT Weight=3' pair '' "$gpus\n"
    BEFORE=$'AuthType = auth/munge\nNodeSet=gpu Feature=gpu' pair 'Feature=gpu Gres="gpu:2"' "$gpus\n"
    all_agree 11 10
}

test_affinity_flags_and_hardware() {
    prepare
    local first='Name=gpu File=/dev/nvidia0' second='Name=gpu File=/dev/nvidia1'
    pair Gres=gpu:2 "$first Cores=0-7\n" "$second CPUs=8-15\n"
    pair Gres=gpu:1 "$first CPUs=0-3\n"
    pair Gres=gpu:1 "$first Cores=0-15:2\n"
    pair Gres=gpu:2 "$first Cores=0-7 Links=-1,2\n" "$second Cores=0-7 Links=2,-1\n"
    pair Gres=gpu:2 "$first Cores=0-7 Links=-1,2,2\n" "$second Cores=0-7 Links=2,-1,2\n"
    pair Gres=gpu:2 "$first Links=-1,2,2\n" "$second Links=2,-1,2\n"
    pair Gres=gpu:2 "$first Flags=nvidia_gpu_env\n" "$second\n"
    pair Gres=gpu:2 "$first Flags=nvidia_gpu_env\n" "$second Flags=amd_gpu_env\n"
    pair Gres=gpu:2 "$first\n" "$second Flags=amd_gpu_env\n"
    pair Gres=gpu:1 "$first Flags=no_gpu_env,opencl_env\n"
    pair Gres=gpu:2,shard:8 "$first Links=-1,2,2\n" "$second Links=2,-1,2\n"
    pair Gres=gpu:1 "$first Cores=0-7,16-23\n"
    pair 'Sockets=4 Gres=gpu:1' "$first Cores=0-15\n"
    TRUST=SlurmdParameters=config_override pair ''
    TRUST=
    pair 'CPUs=1 RealMemory=100'
    pair RealMemory=999999999
    pair "CPUs=$(($(getconf _NPROCESSORS_ONLN) + 1))"
    pair 'CPUs=1 Sockets=64 CoresPerSocket=64'
    pair Gres=gpu:1 'Name=gpu File=/dev/absent\n'
    all_agree 4 7
}

test_detection_by_slurms_nvml_plugin() {
    prepare
    nvml_gpus 8
    pair Gres=gpu:8 'AutoDetect=nvml\n'
    pair Gres=gpu:9 'AutoDetect=nvml\n'
    pair Gres=gpu:a100:8 'AutoDetect=nvml\n'
    pair Gres=gpu:h100:8 'AutoDetect=nvml\n'
    pair Gres=gpu:a100:4 'AutoDetect=nvml\n'
    pair Gres=gpu:a100_40gb:8 'AutoDetect=nvml\n' 'Name=gpu Type=a100_40gb File=/dev/nvidia[0-7]\n'
    pair Gres=gpu:a100:8 'AutoDetect=nvml\n' 'Name=gpu Type=A100 File=/dev/nvidia[0-7]\n'
    pair Gres=gpu:4 'AutoDetect=nvml\n' 'Name=gpu File=/dev/nvidia[4-7]\n'
    pair Gres=gpu:8,shard:64 'AutoDetect=nvml\n'
    nvml cpu_mask=1
    pair Gres=gpu:8 'AutoDetect=nvml\n'
    nvml init=9
    pair Gres=gpu:8 'AutoDetect=nvml\n'
    all_agree 5 5
}

test_detection_by_slurms_rsmi_plugin_and_by_none() {
    prepare
    # The library ties each card to the real CPUs.
    TRUST=''
    rsmi_gpus 8
    pair Gres=gpu:8 'AutoDetect=rsmi\n'
    pair Gres=gpu:mi300x:8 'AutoDetect=rsmi\n'
    pair Gres=gpu:mi250:8 'AutoDetect=rsmi\n'
    pair Gres=gpu:8 'AutoDetect=rsmi\n' 'Name=gpu File=/dev/dri/renderD[128-135]\n'
    pair Gres=gpu:2 'AutoDetect=rsmi\n' 'Name=gpu File=/dev/dri/renderD[130-131]\n'
    rsmi_gpus 7
    pair Gres=gpu:8 'AutoDetect=rsmi\n'
    rsmi_gpus 0
    pair Gres=gpu:8 'AutoDetect=rsmi\n'
    pair Gres=gpu:8 'AutoDetect=oneapi\n'
    pair Gres=gpu:8 'AutoDetect=amdgpu\n'
    # The cards answer, but this slurmd has no plugin to ask them with.
    install_fake_nvml
    pair Gres=gpu:4 'AutoDetect=nvml\n'
    all_agree 3 7
}

test_host_lists_as_scontrol_expands_them() {
    local list names index
    for list in 'n[1-3]' 'n[08-11]' 'n[8-11]' 'n[098-101,7]' 'a,b[1,3],c7' 'n[3,1,2]' 'n[0-1]x[9-10]' \
        'r[1-2]c[1-2]n[1-3]' 'a[1-2]b[1-2]c[1-2]d[1-2]' '[1-2]' 'n1[0-2]' 'n[001-2]' 'x-y_z[1-2],x-y_z05' 'n[1-2]-ib'; do
        write_slurm_conf
        mapfile -t names < <(on_head scontrol show hostnames "$list" 2>/dev/null)
        if ((${#names[@]} == 0)); then
            # Text after the last bracket is newer than this Slurm.
            [[ $list == *-ib && $(slurm_release) == 22.05 ]] || fail "scontrol refused $list"
            continue
        fi
        echo "NodeName=$list NodeHostname=host[0-99]" >/etc/slurm/slurm.conf
        for index in "${!names[@]}"; do
            hostname "host$index"
            expect 0 "this is ${names[index]}," nodegate check --only node
        done
        hostname "host${#names[@]}"
        expect 1 'matches no node' nodegate check --only node
    done
    for list in 'n[3-1]' 'n[a-c]' 'n[0-65536]'; do
        not says '(^|'$'\n'')n[0-9a]' on_head scontrol show hostnames "$list"
        echo "NodeName=$list" >/etc/slurm/slurm.conf
        expect 3 'slurm.conf:1: NodeName is a list' nodegate check --only node
    done
}
