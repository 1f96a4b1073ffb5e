// Declares ortNAME(table, ...) for each function in functions.h, so that building needs none of the runtime's files.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "functions.h"

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtEnv OrtEnv;
typedef struct OrtIoBinding OrtIoBinding;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;
typedef int ONNXTensorElementDataType, OrtAllocatorType, OrtDeviceMemoryType, OrtLoggingLevel, OrtMemoryInfoDeviceType, OrtMemType;

// Table is the runtime's OrtApi.
typedef struct Table Table;

#define PARAMETERS(...) (const Table *table, __VA_ARGS__)
#define ENTRY(result, index, parameters) ((result(*) parameters)((void (*const *)(void))table)[index])
#define FUNCTION(result, name, index, parameters, arguments) \
	static inline result ort##name PARAMETERS parameters { return ENTRY(result, index, parameters) arguments; }
#define PROCEDURE(result, name, index, parameters, arguments) \
	static inline void ort##name PARAMETERS parameters { ENTRY(void, index, parameters) arguments; }
ORT_FUNCTIONS(FUNCTION, PROCEDURE)
