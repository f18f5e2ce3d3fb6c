/*
 * Prints the controllers that a configless slurmd would find, waiting up to 30 seconds for DNS.
 *
 *     cc find_controller.c $(pkg-config --cflags --libs nodegate)
 */
#include <nodegate.h>
#include <stdio.h>

int main(void)
{
	const nodegate_record *record;
	nodegate_error *error;
	nodegate_srv *srv;
	int result = nodegate_srv_resolve(NULL, NULL, 30000, &srv, &error);

	if (result != NODEGATE_OK)
		fprintf(stderr, "%s\n", nodegate_error_message(error));
	for (size_t i = 0; nodegate_srv_record(srv, i, &record, NULL) == NODEGATE_OK; i++)
		printf("%s:%d\n", nodegate_record_target(record), nodegate_record_port(record));

	nodegate_srv_free(srv);
	nodegate_error_free(error);
	return result;
}
