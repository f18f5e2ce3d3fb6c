# A small boot storm. `make bench` plays the large one.
# shellcheck shell=bash

# shellcheck source=benches/storm.sh
source /src/benches/storm.sh

test_late_dns_and_fabric() { late_dns 8 4; }

test_a_controller_outage_past_the_timeout() { controller_outage 8 10; }

test_ready_nodes_neither_write_nor_read_all_records() {
    ready_nodes 1 >/var/log/lab/figures
    logged figures '0.00 writes, 0.00 reads of all nodes'
}

test_a_shared_filesystem_that_hangs() { shared_filesystem 8 watch_{interval,grace,settle}=2; }

test_a_bad_check_that_is_pushed() { bad_push 8 watch_{interval,grace,settle}=1 watch_trial=40; }

# It runs docs/recipes.md power-cut, and docs/recipes.md release.
test_a_power_cut_with_three_faults() { power_cut 20; }
