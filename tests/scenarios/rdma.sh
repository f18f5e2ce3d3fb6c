# The rdma check through the worker, on stand-in cards. The unit tests cover more layouts.
# shellcheck shell=bash disable=SC2154 # The lab shares these variables.

# rdma KEY=VALUE...: one look.
rdma() {
    local settings=("${@/#/--set=rdma.}")
    nodegate check --only rdma "${settings[@]}"
}

active_rails() {
    local number
    for ((number = 0; number < $1; number++)); do
        rdma_port "mlx5_$number" ACTIVE
    done
}

test_a_fabric_only_gate_needs_nothing_else() {
    # No DNS, no controller and no slurm.conf: mounts can be ordered after this without a cycle.
    printf '[rdma]\n[dns]\nhost = "files.%s"\n' "$DOMAIN" >/etc/nodegate/nodegate.toml
    start wait nodegate wait --only rdma
    eventually logged wait 'there is no RDMA device'
    rdma_port hfi1_0 ACTIVE
    expect_end wait 0
    not test -e /run/nodegate/released
}

test_an_ethernet_card_does_not_pose_as_the_fabric() {
    rdma_port irdma0 ACTIVE Ethernet
    rdma_port hfi1_0 INIT
    expect 1 'hfi1_0/1 has a link but no subnet manager' rdma ports=1
}

test_a_card_whose_driver_is_not_loaded() {
    mkdir -p /sys/bus/pci/devices/0000:3b:00.0
    echo 0x020700 >/sys/bus/pci/devices/0000:3b:00.0/class
    expect 1 '0000:3b:00.0: its driver is not loaded yet' rdma ports=1
}

test_spare_ports_do_not_matter() {
    active_rails 8
    rdma_port mlx5_8 DOWN Ethernet
    rdma_port mlx5_9 DOWN Ethernet
    expect 0 '8 ports active' rdma ports=8 min_rate=400
    rdma_port mlx5_3 INIT
    expect 1 '7 of 8 ports active; mlx5_3/1 has a link but no subnet manager' rdma ports=8
    rdma_port mlx5_3 DOWN
    expect 1 '7 of 8 ports active; mlx5_3/1 has no link' rdma ports=8
}

test_nvswitch_management_ports_are_not_rails_and_counters_stay_shut() {
    active_rails 12
    rdma_port mlx5_7 DOWN
    local number card
    for number in {8..11}; do
        card=/sys/bus/pci/devices/0000:05:00.$((number - 8))
        mkdir -p "$card"
        echo SMDL=SW_MNG >"$card/vpd"
        ln -s "$card" "/sys/class/infiniband/mlx5_$number/device"
    done
    mkdir /sys/class/infiniband/mlx5_0/ports/1/counters
    mkfifo /sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error
    # This writer goes on only when someone opens the counter.
    start counter tee /sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error
    expect 1 '7 of 8 ports active; mlx5_7/1 has no link' rdma ports=8
    is_running counter
}

test_roce_waits_for_an_address_on_a_real_link() {
    rdma_port bnxt_re0 ACTIVE Ethernet
    mkdir -p /sys/class/infiniband/bnxt_re0/ports/1/gid_attrs/ndevs
    echo eth0 >/sys/class/infiniband/bnxt_re0/ports/1/gid_attrs/ndevs/0
    ip address flush dev eth0
    expect 1 'bnxt_re0/1 is active, but eth0 has no address yet' rdma link_layer=ethernet
    ip address add "$NODE_IP/24" dev eth0
    expect 0 '1 port active' rdma link_layer=ethernet
}

test_a_card_that_never_answers_is_reported_and_leaves_no_worker() {
    active_rails 1
    local state=/sys/class/infiniband/mlx5_0/ports/1/state
    rm "$state"
    mkfifo "$state"
    exec 3<>"$state"
    expect 1 'did not answer in time' rdma timeout=1
    eventually not pgrep -f nodegate-worker
}

full_test_the_rust_example() {
    start example /opt/wait_for_fabric 2
    active_rails 1
    eventually logged example '1 of 2 ports active'
    active_rails 2
    expect_end example 0
}

test_a_card_on_pci_is_waited_for_without_configuration() {
    card 0000:3b:00.0
    card 0000:5e:00.0
    start wait nodegate wait --only rdma
    eventually logged wait '0000:3b:00.0, 0000:5e:00.0: its driver is not loaded yet'
    card 0000:3b:00.0 mlx5_0
    rdma_port mlx5_0 ACTIVE
    eventually logged wait 'waiting: a card is on PCI at 0000:5e:00.0:'
    rdma_port mlx5_1 INIT
    card 0000:5e:00.0 mlx5_1
    eventually logged wait '1 of 2 ports active; mlx5_1/1 has a link but no subnet manager'
    rdma_port mlx5_1 ACTIVE
    expect_end wait 0
}

test_the_readmes_table_for_other_nodes_leaves_this_one_its_guess() {
    fenced README.md config | sed '/^\[\[mount/,$d' >/etc/nodegate/nodegate.toml
    card 0000:3b:00.0 hfi1_0
    echo 0x020800 >/sys/bus/pci/devices/0000:3b:00.0/class
    rdma_port hfi1_0 INIT
    start_cluster
    submit 'grep ACTIVE /sys/class/infiniband/hfi1_0/ports/1/state'
    start_gated_slurmd
    eventually comment_is 'nodegate: rdma: 0 of 1 port active*'
    rdma_port hfi1_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_ports_that_are_not_meant_to_work_do_not_hold_a_healthy_node() {
    card 0000:3b:00.0 mlx5_0 && rdma_port mlx5_0 ACTIVE
    card 0000:3b:00.1 uncabled && rdma_port uncabled DOWN
    card 0000:3b:00.2 idle_vf && rdma_port idle_vf INIT
    mkdir /sys/bus/pci/devices/0000:3b:00.2/physfn
    card 0000:05:00.0 switch && rdma_port switch INIT
    echo SMDL=SW_MNG >/sys/bus/pci/devices/0000:05:00.0/vpd
    expect 0 '1 port active: mlx5_0/1' nodegate check --only rdma

    rdma_port mlx5_0 DOWN
    expect 0 'only a guess.*has no link' \
        nodegate hold --only rdma --set guess_timeout=1 --set on_timeout=fail
    echo '3: Disabled' | tee /sys/class/infiniband/{mlx5_0,uncabled}/ports/1/phys_state
    expect 0 'skipped +rdma' nodegate check --only rdma
}

guess() { nodegate check --only rdma "$@"; }

test_efa_and_slingshot_cards_without_a_driver_are_waited_for() {
    on_pci 0000:10:1b.0 0200 1d0f efa1
    expect 1 'waiting +rdma +a card is on PCI at 0000:10:1b.0: its driver is not loaded' guess
    bind_driver 0000:10:1b.0 efa
    rdma_port rdmap16s27 ACTIVE Unknown
    expect 0 '1 port active: rdmap16s27/1' guess
    on_pci 0000:40:00.0 0200 17db 0501
    expect 1 'waiting +rdma:slingshot +a card is on PCI at 0000:40:00.0: its driver is not loaded' guess
}

test_a_connectx_3_is_guessed_from_its_port() {
    on_pci 0000:3b:00.0 0280 15b3 1003
    mkdir -p "$PCI/0000:3b:00.0/infiniband/mlx4_0"
    rdma_port mlx4_0 INIT
    expect 1 'waiting +rdma .*mlx4_0/1 has a link but no subnet manager' guess
    rdma_port mlx4_0 DOWN
    attributes /sys/class/infiniband/mlx4_0/ports/2 link_layer=Ethernet 'state=4: ACTIVE'
    expect 0 'skipped +rdma +the card is used for Ethernet' guess
}

test_a_connectx_3_is_guessed_before_it_has_a_device() {
    local card=$PCI/0000:3b:00.0
    on_pci 0000:3b:00.0 0280 15b3 1003
    expect 1 'waiting +rdma .*0000:3b:00.0: its driver is not loaded' guess
    bind_driver 0000:3b:00.0 mlx4_core
    mount -t tmpfs tmpfs /sys/module
    attributes "$card" mlx4_port1=ib mlx4_port2=eth
    expect 1 'waiting +rdma .*it has mlx4_core, but the module mlx4_ib is not loaded' guess
    mkdir -p "$card/infiniband/mlx4_0"
    rdma_port mlx4_0 ACTIVE
    expect 0 'ready +rdma' guess
}

test_a_connectx_3_that_turns_out_to_serve_ethernet_is_not_waited_for() {
    on_pci 0000:3b:00.0 0280 15b3 1003
    start wait nodegate wait --only rdma --set guess_timeout=1h
    eventually logged wait 'its driver is not loaded'
    attributes "$PCI/0000:3b:00.0" mlx4_port1=eth 'mlx4_port2=auto (ib)'
    expect_end wait 0
    logged wait 'no card is set up for InfiniBand'
}

# job_for_a_late_connectx_3 COMMAND...: it starts slurmd.
job_for_a_late_connectx_3() {
    on_pci 0000:3b:00.0 0280 15b3 1003
    bind_driver 0000:3b:00.0 mlx4_core
    attributes "$PCI/0000:3b:00.0" mlx4_port1=ib
    start_cluster
    submit 'grep ACTIVE /sys/class/infiniband/mlx4_0/ports/1/state'
    "$@"
}

full_test_stock_slurm_loses_a_job_to_a_late_connectx_3() {
    job_for_a_late_connectx_3 start_slurmd
    eventually job_is 1 FAILED
}

test_a_job_waits_for_a_late_connectx_3() {
    job_for_a_late_connectx_3 start_gated_slurmd
    eventually logged slurmd 'rdma waiting'
    throughout 2 job_is 1 PENDING
    rdma_port mlx4_0 ACTIVE
    eventually job_is 1 COMPLETED
}

test_a_missing_rdma_module_is_named() {
    card 0000:3b:00.0
    bind_driver 0000:3b:00.0 mlx5_core
    mount -t tmpfs tmpfs /sys/module
    expect 1 'it has mlx5_core, but the module mlx5_ib is not loaded' guess
}

test_an_active_port_needs_its_verbs_device_and_the_stated_pkey() {
    rdma_port mlx5_0 ACTIVE
    rm -r /sys/class/infiniband_verbs
    expect 1 'waiting .*is the module ib_uverbs loaded' rdma ports=1
    rdma_port mlx5_0 ACTIVE
    attributes /sys/class/infiniband/mlx5_0/ports/1/pkeys 0=0xffff 1=0x0000
    start wait nodegate wait --only rdma --set rdma.pkey=0x8001
    eventually logged wait 'waiting: .*lacks the P_Key 0x8001, and has 0xffff'
    attributes /sys/class/infiniband/mlx5_0/ports/1/pkeys 1=0x0001
    expect_end wait 0
    expect 0 '# pkey = "0x0001"' nodegate init
}

test_ports_that_fall_short_of_their_like_are_named_and_hold_nothing() {
    local number
    active_rails 8
    expect_json '.state == "ready" and .warnings == []' guess --json
    attributes /sys/class/infiniband/mlx5_2/ports/1 'rate=200 Gb/sec (2X NDR)'
    expect 0 'warning: rdma: mlx5_2/1 runs at 200 Gb/s, and like cards at 400' guess
    expect 0 $'mlx5_2/1 runs at 200.*\nports = 7\nmin_rate = 400' nodegate init
    not logged last 'min_rate = 200'
    rdma_port mlx5_2 DOWN
    expect 0 'warning: rdma: no link on 1 of 8 like cards: mlx5_2/1' guess
    expect 0 'no link on 1 of 8 like cards' nodegate init
    for number in {1..7}; do rdma_port "mlx5_$number" DOWN; done
    expect 0 'warning: rdma: no link on 7 of 8 like cards: mlx5_1/1, mlx5_2/1' guess
}

test_roce_with_two_of_eight_down_is_a_warning() {
    local number
    for number in {0..5}; do rdma_port "mlx5_$number" ACTIVE Ethernet; done
    for number in 6 7; do rdma_port "mlx5_$number" DOWN Ethernet; done
    expect 0 'warning: rdma: no link on 2 of 8 like cards: mlx5_6/1, mlx5_7/1' guess
}

test_a_guess_that_ran_out_is_a_warning_in_the_status_and_the_metrics() {
    local warning='rdma: no longer waited for, since it was only a guess: a card is on PCI'
    card 0000:3b:00.0
    expect 0 "$warning" nodegate hold --only rdma --set guess_timeout=1
    expect 0 "$warning" nodegate status
    grep -x 'nodegate_check_warnings{check="rdma".*} 1' /run/nodegate/nodegate.prom
}

test_a_card_of_x16_that_trained_at_x4() {
    card 0000:3b:00.0 mlx5_0
    rdma_port mlx5_0 ACTIVE
    pcie_link 0000:3b:00.0 16
    expect 0 'min_pcie_width = 16' nodegate init
    pcie_link 0000:3b:00.0 4
    expect 0 'warning: rdma: mlx5_0/1 has a PCIe link of x4, and both ends can do x16' guess
    expect 3 'mlx5_0/1 has a PCIe link of x4, expected x16' rdma min_pcie_width=16
    expect_json '.checks[0].cure == "repair"' nodegate check --json --only rdma --set rdma.min_pcie_width=16
    attributes /sys/class/dmi/id 'sys_vendor=Amazon EC2'
    expect_json '.state == "ready" and .warnings == []' guess --json
}

test_slingshot_holds_a_job_until_every_card_can_carry_it() {
    local card=$PCI/0000:41:00.0
    cassini 0
    cassini 1
    attributes "$card" port/link=starting net/hsn1/address=00:40:a6:00:00:01 properties/pct_eq=0
    start_cluster
    submit "grep -x 1 $card/properties/pct_eq"
    start_gated_slurmd
    eventually logged slurmd 'rdma waiting: 1 of 2 ports active; cxi1 is bringing its link up'
    attributes "$card" port/link=up
    eventually logged slurmd 'hsn1 has not got its address from the switch'
    attributes "$card" net/hsn1/address=02:00:00:00:07:e1
    eventually logged slurmd 'cxi1 is up, but has no retry handler'
    attributes "$card" properties/pct_eq=1
    eventually job_is 1 COMPLETED
    expect 0 $'link_layer = "slingshot"\nports = 2\nmin_rate = 200' nodegate init
}
