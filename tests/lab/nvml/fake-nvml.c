/*
 * A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's header so that it has the real
 * prototypes and struct layouts.
 *
 * Each call reads its settings from files in /run/nvml; NAME.N holds for GPU N alone. With
 * -DOLD_DRIVER the newer functions do not exist.
 */
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { ALL_GPUS = -1, MAX_GPUS = 16, MIG_SLOTS = 7, TEXT_SIZE = 96 };

/* A handle is an address in this table: a GPU in column 0, and its instances after it. */
static char handles[MAX_GPUS][1 + MIG_SLOTS];

static int gpu_of(nvmlDevice_t device)
{
	return ((char *) device - &handles[0][0]) / (1 + MIG_SLOTS);
}

static int is_instance(nvmlDevice_t device)
{
	return (char *) device != handles[gpu_of(device)];
}

static int column_of(nvmlDevice_t device)
{
	return (char *) device - handles[gpu_of(device)];
}

static const char *text(const char *name, int gpu, const char *fallback)
{
	static _Thread_local char value[TEXT_SIZE];
	char path[TEXT_SIZE];
	FILE *file;

	snprintf(path, sizeof(path), "/run/nvml/%s.%d", name, gpu);
	if (!(file = fopen(path, "r"))) {
		*strrchr(path, '.') = '\0';
		file = fopen(path, "r");
	}
	if (!file)
		return fallback;
	if (fscanf(file, "%95[^\n]", value) != 1)
		abort();
	fclose(file);
	return value;
}

static unsigned number(const char *name, int gpu, const char *fallback)
{
	return strtoul(text(name, gpu, fallback), NULL, 0);
}

static void note(const char *event)
{
	FILE *log = fopen("/var/log/lab/nvml", "a");

	if (log) {
		fprintf(log, "%s %d\n", event, (int) getpid());
		fclose(log);
	}
}

nvmlReturn_t nvmlInit_v2(void)
{
	note("init");
	usleep(1000 * number("init_ms", ALL_GPUS, "0"));
	if (!strcmp(text("init", ALL_GPUS, ""), "crash"))
		raise(SIGSEGV);
	while (!strcmp(text("init", ALL_GPUS, ""), "hang"))
		pause();
	return number("init", ALL_GPUS, "0");
}

nvmlReturn_t nvmlShutdown(void)
{
	note("shutdown");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned length)
{
	snprintf(version, length, "12.550.2");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = number("count", ALL_GPUS, "4");
	return number("init", ALL_GPUS, "0") ? NVML_ERROR_UNINITIALIZED : NVML_SUCCESS;
}

/* Minor numbers are not indexes on real machines either. */
static unsigned minor_of(int gpu)
{
	return (gpu ^ 1) < (int) number("count", ALL_GPUS, "4") ? gpu ^ 1 : gpu;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
	nvmlReturn_t result = number("handle", index, "0");
	char path[TEXT_SIZE];

	if (result != NVML_SUCCESS)
		return result;
	snprintf(path, sizeof(path), "/dev/nvidia%u", minor_of(index));
	if (number("makes_device_files", index, "1"))
		mknod(path, S_IFCHR | 0666, makedev(1, 3));
	*device = (nvmlDevice_t) handles[index];
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor_number)
{
	*minor_number = minor_of(gpu_of(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	*pci = (nvmlPciInfo_t) { .bus = 0x10 + gpu_of(device) };
	snprintf(pci->busId, sizeof(pci->busId), "00000000:%02X:00.0", pci->bus);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
	const char *card = text("name", gpu_of(device), "NVIDIA A100-SXM4-40GB");
	int shows_profile = is_instance(device);

#ifdef OLD_DRIVER
	shows_profile = 0;
#endif
	snprintf(name, length, "%s%s", card, shows_profile ? " MIG 3g.20gb" : "");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
	*current = number("mig", gpu_of(device), "0");
	*pending = number("mig_pending", gpu_of(device), *current ? "1" : "0");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
	(void) device;
	*count = MIG_SLOTS;
	return NVML_SUCCESS;
}

/* Instances take the last slots, so that the empty ones come first. */
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
						 nvmlDevice_t *instance)
{
	if (slot + number("instances", gpu_of(device), "0") < MIG_SLOTS)
		return NVML_ERROR_NOT_FOUND;
	*instance = (nvmlDevice_t) &handles[gpu_of(device)][1 + slot];
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes)
{
	*attributes = (nvmlDeviceAttributes_t) { .gpuInstanceSliceCount = 3, .memorySizeMB = 19968 };
	return is_instance(device) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id)
{
	*id = column_of(device);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id)
{
	*id = 0;
	return is_instance(device) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
	return result == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
	snprintf(version, length, "550.2");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
	snprintf(uuid, length, "%s-00000000-0000-0000-%04d-%012d", is_instance(device) ? "MIG" : "GPU",
		 column_of(device), gpu_of(device));
	return NVML_SUCCESS;
}

/* The setting has pids with spaces between them, or "none". */
static nvmlReturn_t list_pids(const char *name, int gpu, unsigned *count, nvmlProcessInfo_t *infos)
{
	nvmlReturn_t result = number("processes_result", gpu, "0");
	const char *next = text(name, gpu, "none");
	unsigned room = *count, pid;
	char *end;

	for (*count = 0; (pid = strtoul(next, &end, 10)); next = end, ++*count)
		if (*count < room)
			infos[*count] = (nvmlProcessInfo_t) { .pid = pid };
	return result ?: *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* Each card that is asked gets a line in the log nvml-asked. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
						     nvmlProcessInfo_t *infos)
{
	FILE *log = fopen("/var/log/lab/nvml-asked", "a");
	char name[TEXT_SIZE / 2] = "processes";

	if (log) {
		fprintf(log, "%d\n", gpu_of(device));
		fclose(log);
	}
	if (is_instance(device))
		snprintf(name, sizeof(name), "instance%d_processes", column_of(device));
	return list_pids(name, gpu_of(device), count, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
						      nvmlProcessInfo_t *infos)
{
	return list_pids("graphics_processes", gpu_of(device), count, infos);
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned words, unsigned long *mask)
{
	long online = sysconf(_SC_NPROCESSORS_ONLN);
	unsigned long all = online < 64 ? (1UL << online) - 1 : ~0UL;

	memset(mask, 0, words * sizeof(*mask));
	*mask = number("cpu_mask", gpu_of(device), "0") ?: all;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *is_pending)
{
	*is_pending = number("retirement_pending", gpu_of(device), "0");
	return NVML_SUCCESS;
}

/* Errors of the past, and corrected ones, are many. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
					 nvmlEccCounterType_t counter, unsigned long long *count)
{
	int matters = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;

	*count = matters ? number("double_bit_errors", gpu_of(device), "0") : 99;
	return NVML_SUCCESS;
}

/* By default it is idle, and capped by its power limit. */
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons)
{
	*reasons = number("slowdown", gpu_of(device), "0x5");
	return NVML_SUCCESS;
}

/* The setting has a digit for each link, which is its NVML_NVLINK_STATE, or it is "none". */
static const char *nvlinks(int gpu)
{
	const char *states = text("nvlinks", gpu, "none");

	return strcmp(states, "none") ? states : "";
}

static nvmlReturn_t nvlink_state(int gpu, unsigned link, unsigned *state)
{
	nvmlReturn_t result = number("nvlink_result", gpu, "0");
	const char *states = nvlinks(gpu);

	if (link >= strlen(states))
		return *states ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_SUPPORTED;
	*state = states[link] - '0';
	return result;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *is_active)
{
	unsigned state = NVML_NVLINK_STATE_INACTIVE;
	nvmlReturn_t result = nvlink_state(gpu_of(device), link, &state);

	*is_active = state == NVML_NVLINK_STATE_ACTIVE;
	return result;
}

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	if (memory->version != nvmlMemory_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	memory->total = 40960ULL << 20;
	memory->reserved = 620ULL << 20;
	memory->used = (unsigned long long) number("used_mib", gpu_of(device), "4") << 20;
	memory->free = memory->total - memory->reserved - memory->used;
	return number("memory_result", gpu_of(device), "0");
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node)
{
	*node = number("numa_node", gpu_of(device), "0");
	return *node ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected,
				       unsigned *uncorrected, unsigned *is_pending,
				       unsigned *has_failed)
{
	*corrected = *uncorrected = 2;
	*is_pending = number("remap_pending", gpu_of(device), "0");
	*has_failed = number("remap_failed", gpu_of(device), "0");
	return number("mig", gpu_of(device), "0") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields)
{
	int gpu = gpu_of(device);

	for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
		field->nvmlReturn = NVML_SUCCESS;
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		if (field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
			field->value.uiVal = number("recovery", gpu, "0");
		else if (field->fieldId == NVML_FI_DEV_NVLINK_LINK_COUNT)
			field->value.uiVal = strlen(nvlinks(gpu));
		else if (field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE)
			field->nvmlReturn = nvlink_state(gpu, field->scopeId, &field->value.uiVal);
		else
			field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
	}
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *status)
{
	if (status->version != nvmlEccSramErrorStatus_v1)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	status->bThresholdExceeded = number("sram_worn", gpu_of(device), "0");
	return NVML_SUCCESS;
}

#define FILL_FABRIC(info, gpu)                                    \
	do {                                                      \
		(info)->state = number("fabric", gpu, "0");       \
		(info)->status = number("fabric_status", gpu, "0"); \
		(info)->cliqueId = 0;                             \
	} while (0)

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info)
{
	FILL_FABRIC(info, gpu_of(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *any)
{
	/* Every flag false, and a correct configuration. */
	const char *healthy = "0x11aa";
	int gpu = gpu_of(device);
	unsigned newest = number("fabric_version", gpu, "3");

	if (any->version == nvmlGpuFabricInfo_v3 && newest >= 3) {
		nvmlGpuFabricInfo_v3_t *info = (void *) any;

		FILL_FABRIC(info, gpu);
		info->healthMask = number("fabric_mask", gpu, healthy);
		info->healthSummary = number("fabric_summary", gpu, "0");
	} else if (any->version == nvmlGpuFabricInfo_v2 && newest >= 2) {
		nvmlGpuFabricInfo_v2_t *info = (void *) any;

		FILL_FABRIC(info, gpu);
		info->healthMask = number("fabric_mask", gpu, healthy);
	} else {
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	}
	return number("fabric_result", gpu, "0");
}
#endif
