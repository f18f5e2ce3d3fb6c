/* Reports and lookups, field by field. */
#include <pthread.h>

#include "check.h"

static pthread_t main_thread;

static void count_line(void *lines, int level, const char *line)
{
	CHECK(pthread_equal(pthread_self(), main_thread));
	CHECK(level == NODEGATE_LOG_INFO && *line && !strchr(line, '\n'));
	++*(int *) lines;
}

static void a_report_has_every_check(void)
{
	nodegate_gate *gate = gate_from("auto = false\n[network]\nrequired = false\nfeature = 'online'");
	int lines = 0;
	nodegate_context *context = nodegate_context_new(count_line, &lines);
	const nodegate_check *network, *rails;
	nodegate_report *report;

	CHECK(nodegate_gate_set(gate, "rdma.rails.ports=2", NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_gate_check(gate, context, &report, &error), NODEGATE_NOT_READY,
		    "1 of 2 ports");
	nodegate_gate_free(gate);
	nodegate_context_free(context);

	CHECK(lines == 2);
	CHECK(nodegate_report_state(report) == NODEGATE_STATE_WAITING);
	CHECK(strstr(nodegate_report_summary(report), "rails: 1 of 2 ports active"));
	CHECK(strstr(nodegate_report_json(report), "\"name\":\"rails\""));
	CHECK(nodegate_report_count(report) == 2);

	CHECK(nodegate_report_check(report, 0, &network, NULL) == NODEGATE_OK);
	CHECK(nodegate_check_state(network) == NODEGATE_STATE_READY);
	CHECK(!strcmp(nodegate_check_message(network), "eth0 has 192.0.2.11"));
	CHECK(nodegate_check_ready_after_ms(network) >= 0);
	CHECK(nodegate_check_ready_after_ms(network) <= nodegate_report_elapsed_ms(report));
	CHECK(!nodegate_check_required(network));

	CHECK(nodegate_report_check(report, 1, &rails, NULL) == NODEGATE_OK);
	CHECK(!strcmp(nodegate_check_name(rails), "rails"));
	CHECK(!strcmp(nodegate_check_kind(rails), "rdma"));
	CHECK(nodegate_check_ready_after_ms(rails) == -1);
	CHECK(nodegate_check_required(rails));
	CHECK(!strcmp(nodegate_check_source(rails), "config"));
	CHECK(!strcmp(nodegate_check_feature(rails), ""));
	CHECK(!strcmp(nodegate_check_feature(network), "online"));
	nodegate_report_free(report);
}

static void a_lookup_has_records_or_a_reason(void)
{
	const nodegate_record *record;
	nodegate_error *none = GARBAGE;
	nodegate_srv *srv;

	CHECK(nodegate_srv_resolve(NULL, NULL, 0, &srv, &none) == NODEGATE_OK && !none);
	CHECK(nodegate_srv_count(srv) == 1);
	CHECK(nodegate_srv_record(srv, 0, &record, NULL) == NODEGATE_OK);
	CHECK(!strcmp(nodegate_record_target(record), "ctl.cluster.example"));
	CHECK(nodegate_record_port(record) == 6817);
	CHECK(nodegate_record_priority(record) == 0 && nodegate_record_weight(record) == 0);
	nodegate_srv_free(srv);

	CHECK_FAILS(nodegate_srv_resolve(NULL, "_none._tcp", 0, &srv, &error), NODEGATE_NOT_READY,
		    "NXDOMAIN");
	CHECK(nodegate_srv_count(srv) == 0);
	CHECK(strstr(nodegate_srv_summary(srv), "_none._tcp.cluster.example"));
	CHECK(strstr(nodegate_srv_json(srv), "\"reply\":\"nxdomain\""));
	nodegate_srv_free(srv);
}

static void each_probe_works_alone(void)
{
	CHECK(nodegate_network_wait(NULL, NULL, 0, NULL, NULL) == NODEGATE_OK);
	CHECK(nodegate_network_wait(NULL, "eth*", LONG_ENOUGH_MS, NULL, NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_network_wait(NULL, "ib0", 0, NULL, &error), NODEGATE_NOT_READY, "ib0");
	CHECK(nodegate_rdma_wait(NULL, NULL, 1, 0, NULL, NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_rdma_wait(NULL, NULL, 2, 100, NULL, &error), NODEGATE_NOT_READY,
		    "timed out");
	CHECK(nodegate_gpu_wait(NULL, 0, 0, NULL, NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_gpu_wait(NULL, 5, 0, NULL, &error), NODEGATE_NOT_READY, "4 of 5 GPUs");
}

static void a_gate_comes_from_a_file(void)
{
	const char *latin1_path = "r\xe9seau.toml";
	FILE *file = fopen(latin1_path, "w");
	nodegate_gate *gate;

	CHECK(file && fputs("auto = false\n[network]\n", file) > 0 && !fclose(file));
	CHECK(nodegate_gate_from_file(latin1_path, &gate, NULL) == NODEGATE_OK);
	CHECK(nodegate_gate_wait(gate, NULL, NULL, NULL) == NODEGATE_OK);
	nodegate_gate_free(gate);

	CHECK(nodegate_gate_from_file(NULL, &gate, NULL) == NODEGATE_OK);
	CHECK_FAILS(nodegate_gate_check(gate, NULL, NULL, &error), NODEGATE_NOT_READY, "controller");
	nodegate_gate_free(gate);
}

int main(void)
{
	main_thread = pthread_self();
	CHECK(strchr(nodegate_version(), '.'));
	a_report_has_every_check();
	a_lookup_has_records_or_a_reason();
	each_probe_works_alone();
	a_gate_comes_from_a_file();
	return 0;
}
