/*
 * Holds slurmd's registration until the node is ready. See docs/ways-in.md.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
 */
#include <nodegate.h>
#include <slurm/spank.h>

#include "log.h"

SPANK_PLUGIN(nodegate, 1)

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	nodegate_context *context;
	bool start_slurmd;

	(void) spank;
	/* srun, sbatch, salloc and slurmstepd load the plugin too. */
	if (spank_context() != S_CTX_SLURMD)
		return ESPANK_SUCCESS;

	context = nodegate_context_new(log_line, NULL);
	nodegate_hold(context, NODEGATE_STAGE_PLUGIN, argc, (const char *const *) argv,
		      &start_slurmd, NULL, NULL);
	nodegate_context_free(context);

	/* Some releases of slurmd carry on after a positive error code. */
	return start_slurmd ? ESPANK_SUCCESS : -1;
}
