/*
 * Looks once at the checks of the default config file, and at those given as arguments.
 *
 *     cc -o check_node check_node.c $(pkg-config --cflags --libs nodegate)
 *     ./check_node rdma.ports=2 network.interface=ib0
 */
#include <nodegate.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	nodegate_report *report = NULL;
	const nodegate_check *check;
	nodegate_error *error;
	nodegate_gate *gate;
	int result;

	nodegate_serve_if_worker(argc, argv);
	result = nodegate_gate_from_file(NULL, &gate, &error);
	for (int i = 1; i < argc && result == NODEGATE_OK; i++)
		result = nodegate_gate_set(gate, argv[i], &error);
	if (result == NODEGATE_OK)
		result = nodegate_gate_check(gate, NULL, &report, &error);

	if (!report)
		fprintf(stderr, "%s\n", nodegate_error_message(error));
	for (size_t i = 0; nodegate_report_check(report, i, &check, NULL) == NODEGATE_OK; i++)
		printf("%s: %s\n", nodegate_check_name(check), nodegate_check_message(check));
	for (size_t i = 0; i < nodegate_report_warning_count(report); i++)
		printf("warning: %s\n", nodegate_report_warning(report, i));

	nodegate_report_free(report);
	nodegate_error_free(error);
	nodegate_gate_free(gate);
	return result;
}
