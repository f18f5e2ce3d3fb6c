/*
 * Checks the node at each job's start and end. See docs/jobs.md.
 *
 * It is apart from spank_nodegate.so because slurmd starts one more process for each job as soon as
 * any plugin has these two functions.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <nodegate.h>
#include <slurm/spank.h>

#include "log.h"

SPANK_PLUGIN(nodegate_job, 1)

#define FIND(library, name, version) \
	(name##_ = (__typeof__(&name)) dlvsym(library, #name, "NODEGATE_" version))

static int check(int boundary, int argc, char **argv)
{
	__typeof__(&nodegate_context_new) nodegate_context_new_;
	__typeof__(&nodegate_job_check) nodegate_job_check_;
	__typeof__(&nodegate_context_free) nodegate_context_free_;
	nodegate_context *context;
	bool refuse_job;

	/* Not linked, since srun, sbatch, salloc and each step load the plugin too. */
	void *library = dlopen("libnodegate.so.1", RTLD_NOW);

	if (!library || !FIND(library, nodegate_context_new, "1.0") ||
	    !FIND(library, nodegate_job_check, "1.2") || !FIND(library, nodegate_context_free, "1.0")) {
		/* A failure would drain every node, and hold every job. */
		slurm_error("nodegate: %s; the job is not checked", dlerror());
		return ESPANK_SUCCESS;
	}
	context = nodegate_context_new_(log_line, NULL);
	nodegate_job_check_(context, boundary, argc, (const char *const *) argv, NULL, &refuse_job,
			    NULL, NULL);
	nodegate_context_free_(context);
	return refuse_job ? -1 : ESPANK_SUCCESS;
}

int slurm_spank_job_prolog(spank_t spank, int argc, char **argv)
{
	(void) spank;
	return check(NODEGATE_JOB_START, argc, argv);
}

int slurm_spank_job_epilog(spank_t spank, int argc, char **argv)
{
	(void) spank;
	return check(NODEGATE_JOB_END, argc, argv);
}
