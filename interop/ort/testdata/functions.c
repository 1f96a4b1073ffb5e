// Compiles only if each entry of functions.h has the index and the type that the runtime's own header gives it.
#include <stddef.h>

#include "../internal/capi/functions.h"
#include "onnxruntime_c_api.h"

#define CHECK(result, name, index, parameters, arguments) \
	_Static_assert(offsetof(OrtApi, name) == index * sizeof(void *), "the index of " #name); \
	_Static_assert(__builtin_types_compatible_p(__typeof__(((OrtApi *)0)->name), result(*) parameters), "the type of " #name);
ORT_FUNCTIONS(CHECK, CHECK)
