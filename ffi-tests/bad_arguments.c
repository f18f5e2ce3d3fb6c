/* NULL, invalid UTF-8 and values out of range give a code and a message. */
#include <limits.h>

#include "check.h"

#define REFUSED(call, words) CHECK_FAILS(call, NODEGATE_INVALID_ARGUMENT, words)
#define NOT_UTF8 "ib\xff"

static void null_arguments(nodegate_gate *gate)
{
	const nodegate_record *record = GARBAGE;
	const nodegate_check *check_ = GARBAGE;
	nodegate_report *report = GARBAGE;
	nodegate_gate *made = GARBAGE;

	REFUSED(nodegate_gate_new(NULL, &error), "gate is NULL");
	REFUSED(nodegate_gate_from_file(NULL, NULL, &error), "gate is NULL");
	REFUSED(nodegate_gate_from_text("", NULL, &error), "gate is NULL");
	REFUSED(nodegate_gate_from_text(NULL, &made, &error), "text is NULL");
	REFUSED(nodegate_gate_set(NULL, "auto=false", &error), "gate is NULL");
	REFUSED(nodegate_gate_set(gate, NULL, &error), "assignment is NULL");
	REFUSED(nodegate_gate_check(NULL, NULL, &report, &error), "gate is NULL");
	REFUSED(nodegate_gate_wait(NULL, NULL, NULL, &error), "gate is NULL");
	REFUSED(nodegate_report_check(NULL, 0, &check_, &error), "report is NULL");
	REFUSED(nodegate_report_check(NULL, 0, NULL, &error), "check is NULL");
	REFUSED(nodegate_srv_record(NULL, 0, &record, &error), "srv is NULL");
	REFUSED(nodegate_srv_record(NULL, 0, NULL, &error), "record is NULL");
	REFUSED(nodegate_gres_watcher_new(NULL, NULL, &error), "watcher is NULL");
	REFUSED(nodegate_gres_watcher_report(NULL, NULL, &error), "watcher is NULL");
	CHECK(!made && !report && !check_ && !record);
	CHECK(nodegate_gate_new(NULL, NULL) == NODEGATE_INVALID_ARGUMENT);
}

static void null_objects(void)
{
	CHECK(nodegate_error_code(NULL) == NODEGATE_OK && !*nodegate_error_message(NULL));
	CHECK(nodegate_report_state(NULL) == NODEGATE_STATE_WAITING);
	CHECK(!*nodegate_report_summary(NULL) && !*nodegate_report_json(NULL));
	CHECK(!nodegate_report_count(NULL) && !nodegate_report_elapsed_ms(NULL));
	CHECK(nodegate_check_state(NULL) == NODEGATE_STATE_WAITING);
	CHECK(!*nodegate_check_name(NULL) && !*nodegate_check_kind(NULL));
	CHECK(!*nodegate_check_message(NULL) && !nodegate_check_required(NULL));
	CHECK(nodegate_check_ready_after_ms(NULL) == -1);
	CHECK(!*nodegate_srv_summary(NULL) && !*nodegate_srv_json(NULL) && !nodegate_srv_count(NULL));
	CHECK(!*nodegate_record_target(NULL) && !nodegate_record_port(NULL));
	CHECK(!nodegate_record_priority(NULL) && !nodegate_record_weight(NULL));
	CHECK(nodegate_gres_watcher_fd(NULL) == -1);
	nodegate_gres_watcher_free(NULL);
	nodegate_context_cancel(NULL);
	nodegate_context_free(NULL);
	nodegate_error_free(NULL);
	nodegate_gate_free(NULL);
	nodegate_report_free(NULL);
	nodegate_srv_free(NULL);
}

static void invalid_utf8(nodegate_gate *gate)
{
	nodegate_gate *made;

	REFUSED(nodegate_gate_from_text(NOT_UTF8, &made, &error), "text is not UTF-8 at byte 2");
	REFUSED(nodegate_gate_set(gate, NOT_UTF8, &error), "assignment is not UTF-8");
	REFUSED(nodegate_srv_resolve(NULL, NOT_UTF8, 0, NULL, &error), "name is not UTF-8");
	REFUSED(nodegate_network_wait(NULL, NOT_UTF8, 0, NULL, &error), "interface is not UTF-8");
	REFUSED(nodegate_rdma_wait(NULL, NOT_UTF8, 1, 0, NULL, &error), "device is not UTF-8");
}

static void out_of_range(const nodegate_gate *gate)
{
	const nodegate_record *record;
	const nodegate_check *check_;
	nodegate_report *report;
	nodegate_srv *srv;

	REFUSED(nodegate_srv_resolve(NULL, NULL, -1, NULL, &error), "timeout_ms is -1");
	REFUSED(nodegate_srv_resolve(NULL, "", 0, NULL, &error), "expected a DNS name");
	REFUSED(nodegate_network_wait(NULL, NULL, INT64_MAX, NULL, &error), "7 days");
	REFUSED(nodegate_network_wait(NULL, "[", 0, NULL, &error), "not a valid pattern");
	REFUSED(nodegate_rdma_wait(NULL, NULL, 1, INT64_MIN, NULL, &error), "7 days");
	REFUSED(nodegate_gpu_wait(NULL, -1, 0, NULL, &error), "1 to 4096");
	REFUSED(nodegate_rdma_wait(NULL, NULL, 0, 0, NULL, &error), "1 to 4096");
	REFUSED(nodegate_rdma_wait(NULL, NULL, INT_MIN, 0, NULL, &error), "1 to 4096");
	REFUSED(nodegate_rdma_wait(NULL, NULL, INT_MAX, 0, NULL, &error), "1 to 4096");

	CHECK(nodegate_gate_check(gate, NULL, &report, NULL) == NODEGATE_OK);
	REFUSED(nodegate_report_check(report, 1, &check_, &error), "less than 1");
	nodegate_report_free(report);
	CHECK(nodegate_srv_resolve(NULL, NULL, 0, &srv, NULL) == NODEGATE_OK);
	REFUSED(nodegate_srv_record(srv, SIZE_MAX, &record, &error), "less than 1");
	nodegate_srv_free(srv);
}

static void bad_config(nodegate_gate *gate)
{
	nodegate_gate *made;

	CHECK_FAILS(nodegate_gate_from_text("\n[rmda]", &made, &error), NODEGATE_BAD_CONFIG, ":2:");
	CHECK_FAILS(nodegate_gate_from_file("/absent", &made, &error), NODEGATE_BAD_CONFIG, "/absent");
	CHECK_FAILS(nodegate_gate_set(gate, "rdma.ports=-1", &error), NODEGATE_BAD_CONFIG, "ports");
	CHECK(nodegate_gate_check(gate, NULL, NULL, NULL) == NODEGATE_OK);
}

int main(void)
{
	nodegate_gate *gate = gate_from("auto = false\n[network]\n");

	null_arguments(gate);
	null_objects();
	invalid_utf8(gate);
	out_of_range(gate);
	bad_config(gate);
	nodegate_gate_free(gate);
	return 0;
}
