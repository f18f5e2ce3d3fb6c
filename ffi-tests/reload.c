/*
 * Loads the library, uses it on a short-lived thread and unloads it, many times. Without
 * -z nodelete, Rust's runtime runs out of thread-local keys. Usage: reload LIBRARY CYCLES
 */
#include <dlfcn.h>
#include <pthread.h>

#include "check.h"

static void *look_up(void *library)
{
	__typeof__(nodegate_srv_resolve) *resolve = dlsym(library, "nodegate_srv_resolve");

	CHECK(resolve && resolve(NULL, "_slurmctld._tcp.cluster.example.", 0, NULL, NULL) == NODEGATE_OK);
	return NULL;
}

int main(int argc, char **argv)
{
	CHECK(argc == 3 && atoi(argv[2]) > 0);
	for (int cycle = atoi(argv[2]); cycle > 0; cycle--) {
		void *library = dlopen(argv[1], RTLD_NOW);
		pthread_t thread;

		CHECK(library);
		CHECK(!pthread_create(&thread, NULL, look_up, library));
		CHECK(!pthread_join(thread, NULL));
		CHECK(!dlclose(library));
	}
	return 0;
}
