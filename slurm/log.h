/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later */
#ifndef NODEGATE_SLURM_LOG_H
#define NODEGATE_SLURM_LOG_H

#include <errno.h>
#include <nodegate.h>
#include <slurm/spank.h>

/* A nodegate_log_fn that writes to slurmd's log. */
static void log_line(void *unused, int level, const char *line)
{
	(void) unused;
	/* With a stale errno, Slurm takes the journal's socket for closed and drops the line. */
	errno = 0;
	if (level == NODEGATE_LOG_ERROR)
		slurm_error("nodegate: %s", line);
	else if (level == NODEGATE_LOG_WARNING)
		slurm_info("nodegate: warning: %s", line);
	else
		slurm_info("nodegate: %s", line);
}

#endif
