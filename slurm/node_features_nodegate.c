/*
 * Holds slurmd's registration until the node is ready, and reports the feature of each ready check.
 * See docs/install.md.
 *
 * Slurm installs no header for this kind of plugin. The functions below serve every release from
 * 22.05 on: an argument that a later one added is ignored, and so is a function that one dropped.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
 */
#define _GNU_SOURCE
#include <errno.h>
#include <nodegate.h>
#include <signal.h>
#include <slurm/slurm.h>
#include <string.h>

#include "log.h"

/* Strings that Slurm frees must come from its own allocator. */
extern char *slurm_xstrdup(const char *text);
extern void slurm_xstrcat(char **text, const char *more);

const char plugin_name[] = "nodegate node features plugin";
const char plugin_type[] = "node_features/nodegate";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

/*
 * slurmctld has no copy of the node's configuration, so it cannot know which features are ours to
 * take away. The node names them, as "!feature".
 */
#define WITHDRAWN '!'

/* The look that init() took. Later ones happen after slurmd has begun to accept jobs. */
static char features[NODEGATE_FEATURES_SIZE];
static bool features_are_fresh;

static bool in_slurmd(void)
{
	return !strcmp(program_invocation_short_name, "slurmd");
}

static void look_at_features(void)
{
	nodegate_error *error;

	if (nodegate_node_features(NULL, features, sizeof(features), &error) != NODEGATE_OK)
		slurm_error("nodegate: no features: %s", nodegate_error_message(error));
	nodegate_error_free(error);
}

int init(void)
{
	struct sigaction by_default = { .sa_handler = SIG_DFL }, on_term, on_int;
	nodegate_context *context;
	bool start_slurmd;

	if (!in_slurmd())
		return SLURM_SUCCESS;

	/* Up to 24.05 slurmd's handlers are in place, and only set a flag that nothing reads yet. */
	sigaction(SIGTERM, &by_default, &on_term);
	sigaction(SIGINT, &by_default, &on_int);
	context = nodegate_context_new(log_line, NULL);
	nodegate_hold(context, NODEGATE_STAGE_PLUGIN, 0, NULL, &start_slurmd, NULL, NULL);
	nodegate_context_free(context);
	if (start_slurmd)
		look_at_features();
	features_are_fresh = start_slurmd;
	sigaction(SIGTERM, &on_term, NULL);
	sigaction(SIGINT, &on_int, NULL);

	return start_slurmd ? SLURM_SUCCESS : SLURM_ERROR;
}

int fini(void)
{
	return SLURM_SUCCESS;
}

static void append(char **list, const char *words)
{
	if (*list && **list)
		slurm_xstrcat(list, ",");
	slurm_xstrcat(list, words);
}

/* In slurmd: adds to what the node registers with. */
void node_features_p_node_state(char **available, char **active)
{
	if (!in_slurmd() || !available || !active)
		return;
	if (!features_are_fresh)
		look_at_features();
	features_are_fresh = false;
	if (*features) {
		append(available, features);
		append(active, features);
	}
}

#define FOR_EACH_WORD(word, length, list)                                                \
	for (word = (list) ? (list) : ""; word += strspn(word, ","), (length = strcspn(word, ",")); \
	     word += length)

/* Whether `list` has the word, as it is or else with the mark WITHDRAWN before it. */
static bool has(const char *list, bool withdrawn, const char *wanted, size_t wanted_length)
{
	const char *word;
	size_t length;

	FOR_EACH_WORD(word, length, list) {
		if ((*word == WITHDRAWN) == withdrawn && length == withdrawn + wanted_length &&
		    !memcmp(word + withdrawn, wanted, wanted_length))
			return true;
	}
	return false;
}

/*
 * Appends to `result`, which has room, the features of `list` that are in `allowed`, and that
 * `report` does not withdraw.
 */
static void merge(char *result, const char *list, const char *allowed, const char *report)
{
	const char *word;
	size_t length;

	FOR_EACH_WORD(word, length, list) {
		if (*word == WITHDRAWN || has(report, true, word, length) ||
		    !has(allowed, false, word, length) || has(result, false, word, length))
			continue;
		if (*result)
			strcat(result, ",");
		strncat(result, word, length);
	}
}

/* Plugins later in the chain get the same report, and would take a mark for part of a name. */
static void remove_withdrawals(char *report)
{
	const char *word;
	char *end = report;
	size_t length;

	if (!report || !strchr(report, WITHDRAWN))
		return;
	FOR_EACH_WORD(word, length, report) {
		if (*word == WITHDRAWN)
			continue;
		if (end != report)
			*end++ = ',';
		end = (char *) memmove(end, word, length) + length;
	}
	*end = '\0';
}

/*
 * In slurmctld: the result becomes the node's whole list, so slurm.conf's features go into it. One
 * that is no longer available does not, which is how `nodegate watch` takes a feature away.
 */
char *node_features_p_node_xlate(char *report, char *original, char *available, int node_index)
{
	char *result = slurm_xstrdup(original ? original : "");

	(void) node_index;
	/* Makes room for both lists. */
	append(&result, report ? report : "");
	*result = '\0';
	merge(result, original, available, report);
	merge(result, report, report, report);
	remove_withdrawals(report);
	return result;
}

char *node_features_p_node_xlate2(char *list)
{
	return slurm_xstrdup(list);
}

/* The answers with which no job and no user is affected, and no node is rebooted. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
uint32_t node_features_p_boot_time(void) { return 0; }
bool node_features_p_changeable_feature(char *feature) { return false; }
void node_features_p_get_config(void *parameters) { }
int node_features_p_get_node(char *nodes) { return SLURM_SUCCESS; }
void *node_features_p_get_node_bitmap(void) { return NULL; }
bool node_features_p_job_features_need_reboot(char *list) { return false; }
int node_features_p_job_valid(char *list) { return SLURM_SUCCESS; }
char *node_features_p_job_xlate(char *list) { return NULL; }
bool node_features_p_node_power(void) { return false; }
int node_features_p_node_set(char *list) { return SLURM_SUCCESS; }
int node_features_p_node_update(char *list, void *nodes) { return SLURM_SUCCESS; }
bool node_features_p_node_update_valid(void *node, void *update) { return true; }
int node_features_p_overlap(void *nodes) { return 0; }
uint32_t node_features_p_reboot_weight(void) { return INFINITE - 1; }
int node_features_p_reconfig(void) { return SLURM_SUCCESS; }
void node_features_p_step_config(bool sorts_memory, void *numa_nodes) { }
bool node_features_p_user_update(uid_t user) { return true; }
