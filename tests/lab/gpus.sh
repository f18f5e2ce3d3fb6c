# Stand-ins for GPUs, and Slurm's real plugins that detect them.
# shellcheck shell=bash disable=SC2034 # parts.sh reads the variables.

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

# nvidia_on_pci ADDRESS...
nvidia_on_pci() {
    local address
    for address; do
        mkdir -p "/sys/bus/pci/devices/$address"
        echo 0x10de >"/sys/bus/pci/devices/$address/vendor"
        echo 0x030200 >"/sys/bus/pci/devices/$address/class"
    done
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

# rsmi_gpus COUNT: cards that slurmd detects with AutoDetect=rsmi, through a stand-in library.
rsmi_gpus() {
    local index
    if [[ ! -e /usr/lib/librocm_smi64.so ]]; then
        install_gpu_plugin rsmi
        gcc -Wall -Wextra -Werror -shared -fPIC -o /usr/lib/librocm_smi64.so /src/tests/lab/fake-rsmi.c
    fi
    rm -rf /dev/dri
    for ((index = 0; index < $1; index++)); do devices "/dev/dri/renderD$((128 + index))"; done
    echo "$1" >/run/rsmi-count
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
        printf 'Model: %s\nGPU UUID: GPU-%s\nDevice Minor: %s\n' "$2" "$index" "$index" \
            >"/proc/driver/nvidia/gpus/$address/information"
        cat /sys/devices/system/cpu/online >"/sys/bus/pci/drivers/nvidia/$address/local_cpulist"
    done
}
