/* Warnings, on a ready node that has its own slurm.conf and no scontrol. */
#include "check.h"

int main(void)
{
	nodegate_gate *gate = gate_from("only = 'controller,mount'");
	const nodegate_check *controller;
	nodegate_report *report;

	CHECK(nodegate_gate_check(gate, NULL, &report, NULL) == NODEGATE_OK);
	nodegate_gate_free(gate);

	CHECK(nodegate_report_warning_count(report) == 2);
	CHECK(!strcmp(nodegate_report_warning(report, 0), "there is no mount check to run"));
	CHECK(strstr(nodegate_report_warning(report, 1), "controller: scontrol is neither"));
	CHECK(!*nodegate_report_warning(report, 2));

	CHECK(nodegate_report_check(report, 0, &controller, NULL) == NODEGATE_OK);
	CHECK(nodegate_check_state(controller) == NODEGATE_STATE_READY);
	CHECK(nodegate_check_warning_count(controller) == 1);
	CHECK(strstr(nodegate_check_warning(controller, 0), "scontrol is neither"));
	CHECK(!*nodegate_check_warning(controller, 1));
	nodegate_report_free(report);

	CHECK(nodegate_report_warning_count(NULL) == 0 && !*nodegate_report_warning(NULL, 0));
	CHECK(nodegate_check_warning_count(NULL) == 0 && !*nodegate_check_warning(NULL, 0));
	return 0;
}
