/*
 * A program that uses each function that release 0.3 added. It never changes. It runs on a lab node
 * that has been drained for a memory error, and waits for a person.
 */
#include <assert.h>
#include <nodegate.h>
#include <string.h>

int main(void)
{
	const nodegate_check *check;
	nodegate_report *report;
	size_t repairs = 0;
	bool refuse_job = true;

	assert(nodegate_status(&report, NULL) == NODEGATE_FAILED);
	assert(nodegate_report_waits_for_person(report));
	for (size_t index = 0; !nodegate_report_check(report, index, &check, NULL); index++)
		repairs += !strcmp(nodegate_check_cure(check), "repair");
	assert(repairs == 1);
	assert(nodegate_report_incident_count(report) == 2 && nodegate_report_incident_time(report, 1) > 0);
	assert(!strcmp(nodegate_report_incident_kind(report, 1), "hardware_fault"));
	assert(strstr(nodegate_report_incident_message(report, 1), "memory"));
	nodegate_report_free(report);

	nodegate_job_check(NULL, NODEGATE_JOB_END, 0, NULL, NULL, &refuse_job, &report, NULL);
	assert(!refuse_job && strstr(nodegate_report_json(report), "\"boundary\":\"end\""));
	nodegate_report_free(report);
	return 0;
}
