# Stand-ins for GPUs, and Slurm's real plugins that detect them.
# shellcheck shell=bash disable=SC2034,SC2154 # The lab shares these variables.

# gpu_cluster GRES: makes the controller expect this Gres= of the node.
gpu_cluster() { NODE_KEYS="CPUs=1 Gres=$1" SLURM_CONF_LINES=GresTypes=gpu; }

# install_fake_nvml [GCC_FLAGS...]: a stand-in for NVIDIA's library, which `nvml` steers.
# shellcheck disable=SC2120 # Scenarios pass the flags.
install_fake_nvml() {
    mkdir -p /run/nvml
    gcc -Wall -Wextra -Werror -shared -fPIC -o /usr/lib/libnvidia-ml.so.1 "$@" \
        -I "$(dirname "$(find /srv/nvml-dev -name nvml.h)")" /src/tests/lab/nvml/*.c
    ln -sf libnvidia-ml.so.1 /usr/lib/libnvidia-ml.so
}

# nvml SETTING=VALUE...: see tests/lab/nvml/fake-nvml.c.
nvml() {
    local setting
    for setting; do
        echo "${setting#*=}" >/run/nvml/.new
        mv /run/nvml/.new "/run/nvml/${setting%%=*}"
    done
}

nvml_starts() { grep -c ^init /var/log/lab/nvml || true; }

# NVML's indexes of the cards that were asked for their processes, as in "0 2".
cards_asked() { sort -un /var/log/lab/nvml-asked | paste -sd ' '; }

forget_nvml_calls() { : | tee /var/log/lab/nvml >/var/log/lab/nvml-asked; }

# nvidia_on_pci ADDRESS...
nvidia_on_pci() {
    local address
    for address; do on_pci "$address" 0302 10de; done
}

# install_gpu_plugin nvml|rsmi: Debian's. It fails if Debian has not built it for this Slurm.
install_gpu_plugin() { cp -a "/srv/slurm-wlm-$1-plugin/usr/lib" /usr/ 2>/dev/null; }

# nvml_gpus COUNT: cards that slurmd itself detects with AutoDetect=nvml.
nvml_gpus() {
    install_gpu_plugin nvml || skip 'Debian has no NVML plugin for this Slurm'
    install_fake_nvml
    nvml "count=$1"
}

# The driver's table of device files for seven MIG instances on each of two cards.
mig_device_files() {
    local gpu slot minor=0 part
    mount -t tmpfs tmpfs /proc/driver
    mkdir /proc/driver/nvidia-caps
    for gpu in 0 1; do
        for slot in {1..7}; do
            for part in '' /ci0; do
                echo "gpu$gpu/gi$slot$part/access $((++minor))"
                devices "/dev/nvidia-caps/nvidia-cap$minor"
            done
        done
    done >/proc/driver/nvidia-caps/mig-minors
}

KFD=/sys/class/kfd/kfd/topology

# What amdgpu shows before it has probed a card.
amdgpu_module() {
    attributes $KFD generation_id=1 nodes/0/gpu_id=0 nodes/0/name= \
        nodes/0/properties=$'cpu_cores_count 2\nsimd_count 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0'
    mkdir -p /sys/class/{drm,hwmon} $KFD/nodes/0/io_links
    # The graphics of the board's controller. With no card at all, ROCm SMI 6.1 searches for hours.
    on_pci 0000:03:00.0 0300 1a03 2000
    mkdir -p "$PCI/0000:03:00.0/drm/card0"
    ln -sfn "$PCI/0000:03:00.0" "$PCI/0000:03:00.0/drm/card0/device"
    ln -sf "$PCI/0000:03:00.0/drm/card0" /sys/class/drm/
    [[ -e /dev/kfd ]] || devices /dev/kfd
}

# amd_gpu INDEX [RENDER_MINOR]: an MI300X at 0000:2INDEX:00.0, as nodegate and ROCm SMI read it.
amd_gpu() {
    local address=0000:2$1:00.0 card=card$(($1 + 1)) minor=${2:-$((128 + $1))} properties
    local render=renderD$minor
    on_pci "$address" 1200 1002 74a1
    attributes "$PCI/$address" subsystem_vendor=0x1002 subsystem_device=0x74a1 "unique_id=$((100 + $1))" \
        numa_node=0 vbios_version=113-LAB 'product_name=AMD Instinct MI300X'
    mkdir -p "$PCI/$address/drm/"{"$card","$render"}
    ln -s "$PCI/$address" "$PCI/$address/drm/$card/device"
    ln -s "$PCI/$address" "$PCI/$address/drm/$render/device"
    ln -s "$PCI/$address/drm/"* /sys/class/drm/
    printf -v properties '%s\n' 'cpu_cores_count 0' 'simd_count 1216' 'io_links_count 1' 'hive_id 0' \
        'array_count 32' 'simd_arrays_per_engine 1' 'cu_per_simd_array 10' \
        "location_id $((0x2${1}00))" 'domain 0' "drm_render_minor $minor" "unique_id $((0x$((100 + $1))))"
    attributes "$KFD/nodes/$(($1 + 1))" "gpu_id=$((5000 + $1))" name=aqua_vanjaram "properties=${properties%$'\n'}"
    # Without a link to a CPU, the library gives the card a NUMA node at random.
    printf -v properties '%s\n' 'type 2' "node_from $(($1 + 1))" 'node_to 0' 'weight 20' {min,max}'_bandwidth 0'
    attributes "$KFD/nodes/$(($1 + 1))" "io_links/0/properties=${properties%$'\n'}"
    attributes $KFD "generation_id=$(($1 + 2))"
    devices "/dev/dri/$render"
}

# rsmi_gpus COUNT: cards that slurmd detects with AutoDetect=rsmi, through AMD's real library.
rsmi_gpus() {
    local index
    if [[ ! -e /usr/lib/librocm_smi64.so ]]; then
        install_gpu_plugin rsmi
        # slurmd loads this name, which Debian has only in the development package.
        ln -s "$(ldconfig -p | grep -o '/.*librocm_smi64.so.*')" /usr/lib/librocm_smi64.so
    fi
    rm -rf /dev/dri /sys/class/{drm,kfd} "$PCI"/0000:2?:00.0
    amdgpu_module
    for ((index = 0; index < $1; index++)); do amd_gpu "$index"; done
}

# procfs_gpus COUNT MODEL: cards as the driver shows them to AutoDetect=nvidia, from Slurm 24.11.
procfs_gpus() {
    local index address
    mountpoint -q /proc/driver || mount -t tmpfs tmpfs /proc/driver
    rm -rf /proc/driver/nvidia /dev/nvidia?
    for ((index = 0; index < $1; index++)); do
        address=0000:1$index:00.0
        devices "/dev/nvidia$index"
        mkdir -p "/proc/driver/nvidia/gpus/$address" "/sys/bus/pci/drivers/nvidia/$address"
        # The stand-in for NVML has the same UUID at this minor number.
        printf 'Model: %s\nGPU UUID: GPU-00000000-0000-0000-0000-%012d\nDevice Minor: %s\n' \
            "$2" $(((index ^ 1) < $1 ? index ^ 1 : index)) "$index" \
            >"/proc/driver/nvidia/gpus/$address/information"
        cat /sys/devices/system/cpu/online >"/sys/bus/pci/drivers/nvidia/$address/local_cpulist"
    done
}

# detecting_cluster GRES GRES_CONF_LINES...: the node has its own copy of the files.
detecting_cluster() {
    gpu_cluster "$1"
    mkdir -p /etc/head
    printf '%s\n' "${@:2}" >/etc/head/gres.conf
    start_controller
    copy_config_to_node
}
