/* A stand-in for librocm_smi64.so, for Slurm's RSMI plugin. /run/rsmi-count has the cards' number. */
#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 2, FIRST_RENDER_MINOR = 128 };

/* Their arguments are never read. */
#define ANSWER(name, status) \
	int name(void) { return status; }

ANSWER(rsmi_init, SUCCESS)
ANSWER(rsmi_shut_down, SUCCESS)
ANSWER(rsmi_compute_process_info_by_pid_get, NOT_SUPPORTED)
ANSWER(rsmi_dev_gpu_clk_freq_get, NOT_SUPPORTED)
ANSWER(rsmi_dev_gpu_clk_freq_set, NOT_SUPPORTED)
ANSWER(rsmi_dev_pci_id_get, NOT_SUPPORTED)
ANSWER(rsmi_dev_perf_level_set, NOT_SUPPORTED)
ANSWER(rsmi_dev_power_ave_get, NOT_SUPPORTED)
ANSWER(rsmi_dev_unique_id_get, NOT_SUPPORTED)
ANSWER(rsmi_topo_get_numa_node_number, NOT_SUPPORTED)
ANSWER(rsmi_version_get, NOT_SUPPORTED)
ANSWER(rsmi_version_str_get, NOT_SUPPORTED)

int rsmi_status_string(int status, const char **text)
{
	*text = status == SUCCESS ? "success" : "not supported";
	return SUCCESS;
}

int rsmi_num_monitor_devices(uint32_t *count)
{
	FILE *file = fopen("/run/rsmi-count", "r");

	if (!file || fscanf(file, "%u", count) != 1)
		*count = 0;
	if (file)
		fclose(file);
	return SUCCESS;
}

int rsmi_dev_brand_get(uint32_t index, char *brand, uint32_t size)
{
	(void) index;
	snprintf(brand, size, "mi300x");
	return SUCCESS;
}

int rsmi_dev_name_get(uint32_t index, char *name, size_t size)
{
	return rsmi_dev_brand_get(index, name, size);
}

int rsmi_dev_drm_render_minor_get(uint32_t index, uint32_t *minor)
{
	*minor = FIRST_RENDER_MINOR + index;
	return SUCCESS;
}
