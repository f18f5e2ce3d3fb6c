/* Feeds libFuzzer's inputs to the target of src/fuzz.rs that FUZZ_TARGET names. */
#include <stdint.h>
#include <stdlib.h>

void nodegate_fuzz(const char *target, const uint8_t *input, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	nodegate_fuzz(getenv("FUZZ_TARGET"), input, size);
	return 0;
}
