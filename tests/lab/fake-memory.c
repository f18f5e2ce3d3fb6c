/* Preloaded to give the machine the KiB of memory that /run/memory holds, while that file exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

long sysconf(int name)
{
	long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
	FILE *file = name == _SC_PHYS_PAGES ? fopen("/run/memory", "re") : NULL;
	long kib, pages = -1;

	if (!file)
		return real(name);
	if (fscanf(file, "%ld", &kib) == 1)
		pages = kib / (real(_SC_PAGESIZE) / 1024);
	fclose(file);
	return pages;
}
