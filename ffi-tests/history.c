/* The status of a node that has had max_reboots, and waits for a person. */
#include <time.h>

#include "check.h"

int main(void)
{
	const nodegate_check *found = NULL;
	nodegate_report *report;
	size_t count, index;

	CHECK(nodegate_status(&report, NULL) == NODEGATE_FAILED);
	CHECK(nodegate_report_waits_for_person(report) && !nodegate_report_waits_for_person(NULL));
	for (index = 0; index < nodegate_report_count(report); index++) {
		CHECK(nodegate_report_check(report, index, &found, NULL) == NODEGATE_OK);
		CHECK(!strcmp(nodegate_check_cure(found),
			      strcmp(nodegate_check_name(found), "kernel") ? "" : "reboot"));
	}

	count = nodegate_report_incident_count(report);
	CHECK(found && count >= 2);
	CHECK(!strcmp(nodegate_report_incident_kind(report, count - 1), "hardware_fault"));
	CHECK(strstr(nodegate_report_incident_message(report, count - 1), "Xid 79"));
	CHECK(labs(nodegate_report_incident_time(report, count - 1) - time(NULL)) < 3600);
	CHECK(nodegate_report_incident_time(report, count) == -1);
	CHECK(!*nodegate_report_incident_kind(report, count));
	CHECK(!*nodegate_report_incident_message(NULL, 0));
	nodegate_report_free(report);
	return 0;
}
