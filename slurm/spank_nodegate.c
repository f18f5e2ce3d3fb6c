/*
 * Holds slurmd's registration until the node is ready. See docs/install.md.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <nodegate.h>
#include <slurm/spank.h>

#include "log.h"

SPANK_PLUGIN(nodegate, 1)

#define FIND(library, name) (name##_ = (__typeof__(&name)) dlvsym(library, #name, "NODEGATE_1.0"))

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	__typeof__(&nodegate_context_new) nodegate_context_new_;
	__typeof__(&nodegate_hold) nodegate_hold_;
	__typeof__(&nodegate_context_free) nodegate_context_free_;
	nodegate_context *context;
	bool start_slurmd;
	void *library;

	(void) spank;
	/* srun, sbatch, salloc and slurmstepd load the plugin too. */
	if (spank_context() != S_CTX_SLURMD)
		return ESPANK_SUCCESS;

	/* Not linked, since loading it would cost each of those most of a millisecond. */
	library = dlopen("libnodegate.so.1", RTLD_NOW);
	if (!library || !FIND(library, nodegate_context_new) || !FIND(library, nodegate_hold) ||
	    !FIND(library, nodegate_context_free)) {
		slurm_error("nodegate: %s; no check can run", dlerror());
		return -1;
	}
	context = nodegate_context_new_(log_line, NULL);
	nodegate_hold_(context, NODEGATE_STAGE_PLUGIN, argc, (const char *const *) argv,
		       &start_slurmd, NULL, NULL);
	nodegate_context_free_(context);

	/* Some releases of slurmd carry on after a positive error code. */
	return start_slurmd ? ESPANK_SUCCESS : -1;
}
