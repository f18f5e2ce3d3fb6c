# Makes a case from a seed: the machine, slurmd's options, the node's record, gres.conf, the cards,
# slurmd's other needs and a fault in those. The keys, options and spellings are those of Slurm's
# parsers: _process_cmdline, fetch_config, _parse_nodename, _parse_gres_config and parse_config.c.
# Most choices fit together and some do not.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab and generated.sh share the variables.

# These two never run in a subshell, where RANDOM would not advance.
chance() { ((RANDOM % 100 < $1)); }

# pick VARIABLE CHOICES...
pick() {
    local choices=("${@:2}")
    printf -v "$1" %s "${choices[RANDOM % ${#choices[@]}]}"
}

# spell PAIRS...: sets `line` to the pairs, in any of the ways that Slurm's parser allows.
spell() {
    local pair key value equals blank
    line=''
    for pair; do
        key=${pair%%=*} value=${pair#*=}
        pick key "$key" "$key" "$key" "$key" "${key,,}" "${key^^}"
        pick equals '=' '=' '=' '=' '=' '=' '=' ' = '
        ! chance 8 || value=\"$value\"
        pick blank ' ' ' ' ' ' ' ' ' ' ' ' $'\t' '   ' $' \\\n  '
        line+=${line:+$blank}$key$equals$value
    done
    pick blank '' '' '' '' ' ' ' # a note' $'\r'
    line+=$blank
}

gres_line() {
    local line nodes=''
    ! chance 25 || pick nodes n1 'n[1-4]' 'x,n[0-9]' 'n[1,3],m[01-02]'
    spell ${nodes:+"NodeName=$nodes"} "$@"
    GRES_LINES+=("$line")
}

# Sets MEMORY_KIB, from 1 GiB to 4 TiB, and adds any RealMemory to `keys`. Both lie so close together
# that the rounding decides.
generate_memory() {
    local bits mib pages
    pick bits 10 13 16 17 18 19 20 20 21 21 21
    mib=$(((1 << bits) + (RANDOM << 15 | RANDOM) % (1 << bits) + 1))
    pick pages 0 0 1 1 2 3 4 8 16 32 200
    MEMORY_KIB=$((mib * 1024 - pages * 4))
    pick mib "$mib"{,,} $((mib - 1)){,,,} $((mib + 1)) $((mib / 2)) 100 1k
    ! chance 50 || keys+=("RealMemory=$mib")
}

# Sets PROCESSORS, and adds the record's to `keys`. `sockets` and `cores` are what gres.conf goes by.
generate_hardware() {
    local threads caches=1 key parameters=()
    pick sockets 1 2 2 4
    pick cores 1 2 4 4
    pick threads 1 2
    ((cores == 1)) || pick caches 1 2
    PROCESSORS=("$sockets" "$cores" "$threads" "$caches")
    REAL_TOPOLOGY="CPUs=$((sockets * cores * threads)) Sockets=$sockets CoresPerSocket=$cores ThreadsPerCore=$threads"
    if chance 20; then
        pick key l3cache_as_socket numa_node_as_socket
        parameters+=("$key")
        sockets=$((sockets * caches)) cores=$((cores / caches))
    fi
    local real=("$sockets" "$cores") total=$((sockets * cores))
    pick key same{,,,} divided{,,,,} counted{,,} trusted{,,,,} larger
    case $key in
    divided)
        pick sockets 1 2 4
        ((sockets <= total)) || sockets=$total
        cores=$((total / sockets))
        ;;
    counted)
        pick sockets 1 "$total" "$total" $((total * threads)) $((total * threads + 1))
        cores=1 threads=0
        ;;
    trusted)
        pick key config_overrides config_override CONFIG_OVERRIDES shutdown_on_reboot,config_overrides
        parameters+=("$key")
        pick sockets 1 2 2 4
        pick cores 1 2 8
        ;;
    larger)
        threads=$((threads * 2))
        ((release < 2605)) || ! chance 50 || keys+=(Parameters=config_overrides)
        ;;
    esac
    if ((threads == 0)); then
        pick key CPUs CPUs Procs
        keys+=("$key=$sockets")
    else
        pick key Sockets SocketsPerBoard
        keys+=("$key=$sockets" "CoresPerSocket=$cores" "ThreadsPerCore=$threads")
        pick key $((sockets * cores * threads)) $((sockets * cores))
        ! chance 30 || keys+=("CPUs=$key")
    fi
    key=${parameters[*]}
    CONF_LINES+=(${key:+"SlurmdParameters=${key// /,}"})
    ! chance 50 || sockets=${real[0]} cores=${real[1]}
}

# affinity INDEX COUNT: sets `more` to the keys that tie one card to cores and to other cards.
affinity() {
    local key value first=$(($1 % sockets * cores)) links=() index
    more=()
    if ((has_cores)); then
        pick key Cores Cores Cores CPUs
        value=$first-$((first + cores - 1))
        ! chance 25 || pick value "0-$((sockets * cores - 1))" "[$value]" "$first" \
            "0-$((2 * cores - 1))" "$value,$((sockets * cores))"
        more+=("$key=$value")
    fi
    if ((has_links)); then
        for ((index = 0; index < $2 + has_links - 1; index++)); do links+=($((index == $1 ? -1 : 1))); done
        value=${links[*]}
        pick key Links Links Link
        more+=("$key=${value// /,}")
    fi
}

# Cards that gres.conf lists. `count` of them are wanted, of the type `kind`.
generate_listed_gpus() {
    local stem key index more flags='' has_cores=0 has_links=0 own=$kind files=$count
    pick stem /dev/nvidia /dev/nvidia /dev//nvidia /dev/./nvidia /dev/accel/accel
    ! chance 10 || pick files $((count - 1)) $((count + 1))
    ! chance 12 || pick own '' other "${kind^^}" "${kind,,}"
    ! chance 15 || pick flags nvidia_gpu_env amd_gpu_env,opencl_env no_gpu_env intel_gpu_env
    ! chance 50 || has_cores=1
    ! chance 15 || pick has_links 1 1 1 2
    pick key File File File Files
    local common=(Name=gpu ${own:+"Type=$own"} ${flags:+"Flags=$flags"})
    if ((files == 0)); then
        pick key Count=0 Count=1
        gres_line "${common[@]}" "$key"
    elif ((has_links)) || chance 40; then
        for ((index = 0; index < files; index++)); do
            affinity "$index" "$files"
            ! chance 2 || stem=/dev/absent
            gres_line "${common[@]}" "$key=$stem$index" "${more[@]}"
        done
    else
        affinity 0 "$files"
        ! chance 20 || { pick index "$files" "$files" "$files" 9 && more+=("Count=$index"); }
        pick index "[0-$((files - 1))]" "[$(seq -s , 0 $((files - 1)))]" "[$((9 - files))-8]"
        gres_line "${common[@]}" "$key=$stem$index" "${more[@]}"
    fi
}

# Cards that slurmd detects. Sets `kind`, since their model decides which types fit.
generate_detected_gpus() {
    local line detector key files=/dev/nvidia first=0 own=() plugin=(/usr/lib/*/slurm-wlm/gpu_nvml.so)
    pick detector nvml nvml nvml NVML rsmi rsmi nvidia oneapi amdgpu
    [[ $detector != rsmi ]] || HAS_AMD_CARDS=true
    pick CARDS "$count" "$count" "$count" "$count" "$count" $((count - 1)) $((count * 2))
    pick kind '' '' a100 a100 nvidia_a100-sxm4-40gb A100 sxm4 h100 a100_40gb
    if [[ $detector == rsmi ]]; then
        pick kind '' '' mi300x mi300 MI300X mi250
        files=/dev/dri/renderD first=128
    fi
    ! chance 15 || CPU_MASK=1
    # Without its plugin, stock Slurm would not notice a dead driver, and nodegate would.
    ! chance 8 || [[ ${detector,,} != nvml || ! -e ${plugin[0]} ]] || NVML_STATUS=9
    [[ -z $kind ]] || chance 20 || own=("Type=$kind")
    ((CARDS <= count)) || ! chance 50 || first=$((first + count))
    files+="[$first-$((first + count - 1))]"
    pick key global global global global node with_files with_files with_type overridden
    spell "AutoDetect=$detector"
    case $key in
    global) GRES_LINES+=("$line") ;;
    node) spell NodeName=n1 "AutoDetect=$detector" && GRES_LINES+=("$line") ;;
    with_files) GRES_LINES+=("$line") && gres_line Name=gpu "${own[@]}" "File=$files" ;;
    with_type) GRES_LINES+=("$line") && gres_line Name=gpu "${own[@]}" "Count=$count" ;;
    overridden)
        GRES_LINES+=("$line" "NodeName=n1 AutoDetect=off Name=gpu ${own[*]} File=$files")
        # Without detection, stock Slurm would not notice a missing card, and nodegate would.
        CARDS=10 NVML_STATUS=0
        ;;
    esac
}

# Sets `gres`, and the lines of gres.conf.
generate_gres() {
    local count kind key share items=()
    pick count 1 2 2 3 4
    pick kind '' '' a100 A100 3g.20gb tesla_v100-16
    pick key none listed listed listed listed detected detected detected detected two_types
    case $key in
    listed) generate_listed_gpus ;;
    detected) generate_detected_gpus ;;
    two_types)
        kind=a && items+=(gpu:b:1)
        gres_line Name=gpu Type=a "File=/dev/nvidia[0-$((count - 1))]"
        pick share File=/dev/nvidia8 File=/dev/nvidia8 'MultipleFiles=/dev/nvidia[7-8]' File=/dev/nvidia0
        gres_line Name=gpu Type=b "$share"
        [[ $share != Multiple* ]] || key=none
        ;;
    esac
    ((${#GRES_LINES[@]} == 0)) || items+=("gpu:${kind:+$kind:}$count")
    if [[ $key != none ]] && chance 20; then
        pick share shard shard mps
        TYPES+=,$share
        items+=("$share:$((count * 100))")
        pick key $((count * 100)) $((count * 100)) '' 50
        [[ -z $key ]] || gres_line "Name=$share" "Count=$key"
    fi
    if chance 25; then
        pick key bandwidth:4G bandwidth:lustre:no_consume:4G bandwidth:4096M bandwidth
        items+=("$key")
        pick share 4G 4g 4096M 4294967296 1G ''
        [[ $key != *lustre* ]] && kind='' || kind=Type=lustre
        [[ -z $share ]] || gres_line Name=bandwidth $kind "Count=$share" Flags=CountOnly
    fi
    if chance 10; then
        items+=(nic:2)
        pick key '[0-1]' '[0-1]' 0
        gres_line Name=nic "File=/dev/nic$key"
    fi
    ! chance 15 || GRES_LINES+=('NodeName=n[5-9] Name=gpu File=/dev/absent[0-7]')
    ! chance 4 || { pick key 'Name=gpu Colour=red' stray 'Name=fpga Count=1' && GRES_LINES+=("$key"); }
    gres=${items[*]}
    gres=${gres// /,}
}

# Sets `options`, and the lines of slurm.conf that describe the node.
generate_record() {
    local keys=() sockets cores gres key line
    generate_hardware
    generate_memory
    generate_gres
    keys+=(${gres:+"Gres=$gres"})
    if chance 30; then
        pick key Feature=a,b Features=a Weight=5 CpuBind=core TmpDisk=1 TmpDisk=10 TmpDisk=900000000
        keys+=("$key")
    fi
    pick key static static static static static static static static aliased aliased dynamic future
    case $key in
    static)
        pick key n1 n1 'n[1-4]' 'n[0-1],m[01-02]' m1,n1
        if chance 20; then
            spell NodeName=DEFAULT "${keys[@]}" && CONF_LINES+=("$line") && keys=()
        fi
        spell "NodeName=$key" "${keys[@]}"
        pick key '' '' '' '' '' '' '-N n1' -Nn1 '-vN n1'
        ! chance 2 || key='-N nobody'
        read -ra options <<<"$key"
        ;;
    aliased)
        pick key 'NodeName=n1 NodeHostname=machine' 'NodeName=n[0-1] NodeHostname=other,machine'
        # shellcheck disable=SC2086 # It is two pairs.
        spell $key "${keys[@]}"
        pick HOST machine machine machine.cluster.example stranger
        ! chance 30 || options=(-N n1)
        ;;
    dynamic)
        CONF_LINES+=(MaxNodeCount=8)
        line=NodeName=other
        pick key "${keys[*]}" "${gres:+Gres=$gres}" "${gres:+Gres=$gres} Feature=f"
        options=(-Z)
        [[ -z $key ]] || { chance 50 && options+=(--conf "$key"); } || options+=("--conf=$key")
        ;;
    future)
        line="NodeName=n1 State=FUTURE Feature=f $REAL_TOPOLOGY"
        GRES_LINES=()
        pick key -F -Ff
        options=("$key")
        ;;
    esac
    CONF_LINES+=("$line")
}

# Adds to `options` and `environment` how slurmd finds its files, and what else it is told.
generate_source() {
    local server option
    # Slurm 24.11 takes up to a minute over a name that does not resolve or a closed port, so those are rare.
    pick server ctl ctl:6817 "ctl.$DOMAIN:6817" ctl:6817-6830 "$HEAD_IP" \
        "[$HEAD_IP]:6817" "$HEAD_IP:06817" ctl:6817x ,ctl ctl,ctl "ctl,$NODE_IP" "$NODE_IP,ctl" \
        ctl:+6817
    ! chance 6 || pick server "ctl($HEAD_IP):6817" ctl,gone gone,ctl ctl:6999
    pick SOURCE default default named named variable srv srv server server server server_variable
    case $SOURCE in
    named) if chance 50; then options+=(-f /etc/head/slurm.conf); else options+=(-f/etc/head/slurm.conf); fi ;;
    variable) environment=(SLURM_CONF=/etc/head/slurm.conf) ;;
    server_variable) environment=("SLURM_CONF_SERVER=$server") ;;
    server)
        pick option --conf-server --conf-server --conf-s
        if chance 50; then options+=("$option=$server"); else options+=("$option" "$server"); fi
        ;;
    esac
    local more=(-v -c -M -s '-n 1' -vcs '-d /usr/sbin/slurmstepd' '-L /var/log/lab/-f')
    ((release < 2411)) || more+=('--extra -Z' --instance-id=i-1 '--instance-type -N')
    while chance 30; do
        pick option "${more[@]}"
        read -ra option <<<"$option"
        options+=("${option[@]}")
    done
}

# What the choices of generate_needs name. /site/share is a filesystem that is not known to be local.
lay_out_needs() {
    echo 'admin:x:0:0::/:/bin/sh' >>/etc/passwd
    script /site/prolog true
    script /site/prolog.d/10-a true
    script '/site/prolog.d/20 b' true
    touch /site/prolog.d/.hidden
    ln -s prolog /site/link
    mkdir -p /site/{small,plugins,jobs/n1,stack.d}
    mount -t tmpfs -o size=4m tmpfs /site/small
    fuse_mount share /site/share answer
    site_plugin /site/plugins/site.so
    printf '%s\n' '# required /absent.so' 'required /site/plugins/site.so a=b' >/site/stack.d/a.conf
    printf '%s\n' 'include stack.d/*.conf' 'include /absent/*' 'optional /absent.so' >/site/plugstack.conf
}

# What the choices of generate_fault name.
lay_out_faults() {
    local word
    mkdir -p /site/{noexec,faulty}
    mount -t tmpfs -o noexec tmpfs /site/noexec
    printf '#!/bin/sh\r\ntrue\r\n' >/site/faulty/windows
    echo true >/site/faulty/bare
    printf '%s\n' '#!/site/absent/sh' true >/site/faulty/lost
    chmod 755 /site/faulty/*
    cp /site/plugins/{site,foreign}.so
    make_foreign /site/plugins/foreign.so
    for word in required optional; do
        echo "$word /site/plugins/foreign.so" >"/site/$word-foreign.conf"
        echo "$word /site/plugins/missing.so" >"/site/$word-missing.conf"
    done
}

# make_foreign PLUGIN: as if it had been built for Slurm 21.08.8.
make_foreign() {
    local offset
    # Constants have the same offset in the file as in memory.
    offset=$(nm -D "$1" | sed -n 's/ R plugin_version$//p')
    printf '\x08\x08\x15' | dd of="$1" bs=1 seek=$((0x${offset:?})) conv=notrunc status=none
}

# need PERCENT KEY VALUES...
need() {
    local value line
    chance "$1" || return 0
    pick value "${@:3}"
    spell "$2=$value"
    NEED_LINES+=("$line")
}

generate_needs() {
    local key own=(/usr/lib/*/slurm-wlm)
    local programs=(/site/prolog /site/link //site/./prolog /bin/true)
    local patterns=("${programs[@]}" '/site/prolog.d/*' '/site/prolog.d/[0-9]?-a' '/site/pro*.d/1*')
    need 25 SlurmUser root 0 admin
    need 15 SlurmdUser root 0 admin
    need 30 SlurmdSpoolDir /var/spool/slurmd/{,new,%n,%h,%n.%h/} /site/small /site/absent/spool
    need 25 TmpFS /tmp /site/{small,share,absent} /var/spool/slurmd/../
    need 15 PluginDir "${own[0]}" "${own[0]}:/site/plugins" "/site/small:${own[0]}/"
    need 25 PlugStackConfig /site/plugstack.conf /site/absent.conf
    for key in Prolog Epilog; do
        # Before 24.05 only the last line counts.
        ((release >= 2405)) || { chance 20 && NEED_LINES+=("$key=/absent" "$key=/site/prolog"); } || true
        need 30 "$key" "${patterns[@]}"
        need 10 "$key" "${patterns[@]}"
    done
    need 20 TaskProlog "${programs[@]}"
    for key in TaskEpilog UnkillableStepProgram HealthCheckProgram SrunProlog; do
        need 10 "$key" /site/prolog /site/absent /site/share/absent
    done
    need 10 SlurmdLogFile /site/small/%n.log /site/small/log
    if chance 10; then
        NEED_LINES+=(JobContainerType=job_container/tmpfs PrologFlags=Contain)
        pick CONTAINER_CONF BasePath=/site/jobs $'AutoBasePath=true\nBasePath=/site/small/made' \
            'BasePath=/site/jobs InitScript=/site/prolog' $'BasePath=/site/jobs\nNodeName=far BasePath=/absent'
    fi
}

# Adds something that may lose slurmd or its jobs. DAMAGE is a command and a file of the node for it.
# OLD_OPTION is only in the node's slurm.conf, since the controller would refuse it too.
generate_fault() {
    local kind key line own=(/usr/lib/*/slurm-wlm)
    chance 25 || return 0
    pick kind plugin plugin plugin spank option option spool program program pmix
    case $kind in
    plugin)
        pick line ProctrackType=proctrack/{pgid,linuxproc} TaskPlugin=task/affinity MpiDefault=mpi/pmi2 \
            JobAcctGatherType=jobacct_gather/linux PrEpPlugins=prep/script CredType=cred/munge \
            SelectType=select/{linear,cons_tres}
        key=${line#*=}
        NEED_LINES+=("${line/=mpi\//=}")
        pick kind rm rm make_foreign make_foreign true
        DAMAGE=("$kind" "${own[0]}/${key/\//_}.so")
        ;;
    spank) need 100 PlugStackConfig /site/{required,required,optional}-{foreign,missing}.conf ;;
    option)
        [[ $SOURCE == @(default|named|variable) ]] || return 0
        pick OLD_OPTION AccountingStoreJobComment=YES FastSchedule={0,1} CacheGroups=0 ChosLoc=/a \
            CheckpointType=checkpoint/none CryptoType=crypto/munge SallocDefaultCommand=sh \
            ExtSensorsType=ext_sensors/none JobCredentialPrivateKey=/a MemLimitEnforce=no
        ;;
    spool) need 100 SlurmdSpoolDir /site/noexec{,/%n} ;;
    program)
        pick key Prolog Prolog Prolog Epilog TaskProlog
        need 100 "$key" /site/faulty/{windows,bare,lost}
        ;;
    pmix)
        NEED_LINES+=(MpiDefault=pmix)
        # Only trixie has the library.
        own=(/usr/lib/*/libpmix.so.*.*)
        ! chance 70 || [[ ! -e ${own[0]} ]] || DAMAGE=(rm "${own[0]}")
        ;;
    esac
}

# generate_case SEED
generate_case() {
    : "${release:=$(slurm_release | tr -d .)}"
    RANDOM=$1
    CONF_LINES=() GRES_LINES=() TYPES=gpu,bandwidth,nic HOST=n1 CARDS=10 CPU_MASK=0 NVML_STATUS=0
    options=() environment=() NEED_LINES=() CONTAINER_CONF='' HAS_AMD_CARDS=false DAMAGE=() OLD_OPTION=''
    generate_record
    generate_source
    generate_needs
    generate_fault
    CONF_LINES=("GresTypes=$TYPES" "${CONF_LINES[@]}")
}
