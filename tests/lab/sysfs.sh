# Stand-ins for cards on PCI and their ports, laid out as the kernel does it.
# shellcheck shell=bash

PCI=/sys/bus/pci/devices

# attributes FOLDER FILE=VALUE...: by renaming, since real sysfs never shows a half-written file.
attributes() {
    local pair file
    for pair in "${@:2}"; do
        file=$1/${pair%%=*}
        [[ -d ${file%/*} ]] || mkdir -p "${file%/*}"
        if [[ -e $file ]]; then
            echo "${pair#*=}" >"${file%/*}/.new"
            mv "${file%/*}/.new" "$file"
        else
            echo "${pair#*=}" >"$file"
        fi
    done
}

# on_pci ADDRESS CLASS VENDOR [DEVICE_ID]: a function that has no driver yet.
on_pci() { attributes "$PCI/$1" "vendor=0x$3" "device=0x${4:-0000}" "class=0x${2}00"; }

# bind_driver ADDRESS DRIVER
bind_driver() {
    mkdir -p "/sys/bus/pci/drivers/$2"
    ln -sfn "/sys/bus/pci/drivers/$2" "$PCI/$1/driver"
}

# pcie_link ADDRESS WIDTH [SPEED]: plugs a function into a root port. Both ends can do x16.
pcie_link() {
    local port=/sys/bus/pci/root/0000:00:${1:5:2}.0
    attributes "$port" vendor=0x8086 max_link_width=16
    [[ -L $PCI/$1 ]] || { mv "$PCI/$1" "$port/" && ln -s "$port/$1" "$PCI/"; }
    attributes "$PCI/$1" max_link_width=16 "current_link_width=$2" "current_link_speed=${3:-16.0} GT/s PCIe"
}

# rdma_port DEVICE ACTIVE|INIT|DOWN [LINK_LAYER]
rdma_port() {
    local -A states=([ACTIVE]='4: ACTIVE' [INIT]='2: INIT' [DOWN]='1: DOWN')
    local physical='5: LinkUp' verbs=uverbs-$1
    [[ $2 != DOWN ]] || physical='2: Polling'
    attributes "/sys/class/infiniband_verbs/$verbs" "ibdev=$1"
    [[ -e /dev/infiniband/$verbs ]] || devices "/dev/infiniband/$verbs"
    attributes "/sys/class/infiniband/$1/ports/1" "link_layer=${3:-InfiniBand}" 'rate=400 Gb/sec (4X NDR)' \
        "phys_state=$physical" "state=${states[$2]}"
}

# card ADDRESS [DEVICE]: an InfiniBand function on PCI and, once it has a driver, its device.
card() {
    on_pci "$1" 0207 15b3 1021
    (($# > 1)) || return 0
    mkdir -p "/sys/class/infiniband/$2"
    ln -s "$PCI/$1" "/sys/class/infiniband/$2/device"
    bind_driver "$1" mlx5_core
}

# cassini NUMBER: a Slingshot card of the first generation, which jobs can use.
cassini() {
    local address=0000:4$1:00.0
    on_pci "$address" 0200 17db 0501
    attributes "$PCI/$address" port/link=up port/speed=BS_200G properties/pct_eq=1 \
        "net/hsn$1/address=02:00:00:00:07:e$1"
    devices "/dev/cxi$1"
    mkdir -p "/sys/class/cxi/cxi$1"
    ln -s "$PCI/$address" "/sys/class/cxi/cxi$1/device"
    bind_driver "$address" cxi_ss1
}

# devices PATH...: character devices, which is all that Slurm asks of a GPU.
devices() {
    local path
    for path; do
        mkdir -p "${path%/*}"
        mknod "$path" c 1 3
    done
}
