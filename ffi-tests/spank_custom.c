/* A site's SPANK plugin, which holds slurmd for a check of its own. */
#include "../slurm/log.h"
#include "licences.h"

SPANK_PLUGIN(licences, 1)

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	nodegate_custom_checks *checks;
	nodegate_context *context;
	nodegate_report *report;
	bool start_slurmd;

	(void) spank;
	if (spank_context() != S_CTX_SLURMD)
		return ESPANK_SUCCESS;
	checks = licence_check("/tmp/licences");
	context = nodegate_context_new(log_line, NULL);
	nodegate_hold_with(context, NODEGATE_STAGE_PLUGIN, argc, (const char *const *) argv, checks,
			   &start_slurmd, &report, NULL);
	slurm_info("licences: decision %d", nodegate_report_decision(report));
	nodegate_report_free(report);
	nodegate_context_free(context);
	nodegate_custom_checks_free(checks);
	return start_slurmd ? ESPANK_SUCCESS : -1;
}
