/*
 * A program written against the first release, which uses each of its functions. It never changes.
 * It runs on a lab node that has eth0 and a DNS server, and neither a fabric nor GPUs.
 */
#include <assert.h>
#include <nodegate.h>
#include <string.h>

static void count(void *lines, int level, const char *line)
{
	assert(level == NODEGATE_LOG_INFO || level == NODEGATE_LOG_WARNING || level == NODEGATE_LOG_ERROR);
	*(int *) lines += *line != '\0';
}

static void read_report(nodegate_report *report)
{
	const nodegate_check *check;
	int result = nodegate_report_check(report, 0, &check, NULL);

	assert(result == NODEGATE_OK && nodegate_report_count(report) == 1);
	assert(nodegate_report_state(report) == NODEGATE_STATE_READY);
	assert(*nodegate_report_summary(report) && strstr(nodegate_report_json(report), "\"checks\""));
	assert(nodegate_report_elapsed_ms(report) >= nodegate_check_ready_after_ms(check));
	assert(!strcmp(nodegate_check_name(check), "network") && *nodegate_check_message(check));
	assert(!strcmp(nodegate_check_kind(check), "network") && !*nodegate_check_feature(check));
	assert(!strcmp(nodegate_check_source(check), "config") && nodegate_check_required(check));
	assert(nodegate_check_state(check) == NODEGATE_STATE_READY);
	nodegate_report_free(report);
}

static void expect(int wanted, int result)
{
	assert(result == wanted);
}

static void gates(const nodegate_context *context)
{
	nodegate_gres_watcher *watcher;
	nodegate_report *report;
	nodegate_error *error;
	nodegate_gate *gate;

	expect(NODEGATE_BAD_CONFIG, nodegate_gate_from_file("/absent", &gate, &error));
	assert(nodegate_error_code(error) == NODEGATE_BAD_CONFIG && *nodegate_error_message(error));
	nodegate_error_free(error);

	expect(NODEGATE_OK, nodegate_gate_from_text("auto = false", &gate, NULL));
	expect(NODEGATE_OK, nodegate_gate_set(gate, "network.interface=eth0", NULL));
	expect(NODEGATE_OK, nodegate_gate_check(gate, context, &report, NULL));
	read_report(report);
	expect(NODEGATE_OK, nodegate_gate_wait(gate, context, &report, NULL));
	read_report(report);
	nodegate_gate_free(gate);

	expect(NODEGATE_OK, nodegate_gate_new(&gate, NULL));
	expect(NODEGATE_OK, nodegate_gres_watcher_new(gate, &watcher, NULL));
	assert(nodegate_gres_watcher_fd(watcher) >= 0);
	expect(NODEGATE_NOT_READY, nodegate_gres_watcher_report(watcher, NULL, NULL));
	nodegate_gres_watcher_free(watcher);
	nodegate_gate_free(gate);
}

static void lookup(const nodegate_context *context)
{
	const nodegate_record *record;
	nodegate_srv *srv;

	expect(NODEGATE_OK, nodegate_srv_resolve(context, NULL, 60000, &srv, NULL));
	expect(NODEGATE_OK, nodegate_srv_record(srv, 0, &record, NULL));
	assert(nodegate_srv_count(srv) == 1 && *nodegate_srv_summary(srv) && *nodegate_srv_json(srv));
	assert(!strcmp(nodegate_record_target(record), "ctl.cluster.example"));
	assert(nodegate_record_port(record) == 6817);
	assert(!nodegate_record_priority(record) && !nodegate_record_weight(record));
	nodegate_srv_free(srv);
}

int main(void)
{
	const char *arguments[] = { "auto=false", "on_error=fail", "config=/dev/null", "--", "-N", "n1" };
	int lines = 0;
	nodegate_context *context = nodegate_context_new(count, &lines);
	char features[NODEGATE_FEATURES_SIZE];
	bool start_slurmd;

	assert(*nodegate_version());
	gates(context);
	lookup(context);
	expect(NODEGATE_OK, nodegate_network_wait(context, "eth*", 0, NULL, NULL));
	expect(NODEGATE_NOT_READY, nodegate_rdma_wait(context, NULL, 1, 0, NULL, NULL));
	expect(NODEGATE_INVALID_ARGUMENT, nodegate_gpu_wait(context, -1, 0, NULL, NULL));
	expect(NODEGATE_OK, nodegate_node_features(context, features, sizeof(features), NULL));
	expect(NODEGATE_OK, nodegate_hold(context, NODEGATE_STAGE_BEFORE_START, 6, arguments,
					  &start_slurmd, NULL, NULL));
	assert(start_slurmd && lines > 0);
	nodegate_context_cancel(context);
	expect(NODEGATE_CANCELLED, nodegate_rdma_wait(context, NULL, 1, 60000, NULL, NULL));
	nodegate_context_free(context);
	return 0;
}
