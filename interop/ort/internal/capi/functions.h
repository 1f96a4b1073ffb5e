// The functions of ONNX Runtime's OrtApi that this package calls: result, name, index in the table, parameters and
// arguments. The runtime never moves or changes an entry. TestFunctionTable compares the list with the runtime's header.
#define ORT_FUNCTIONS(F, V) \
	F(const char *, GetErrorMessage, 2, (const OrtStatus *s), (s)) \
	F(OrtStatus *, CreateEnv, 3, (OrtLoggingLevel level, const char *name, OrtEnv **out), (level, name, out)) \
	F(OrtStatus *, SessionGetInputCount, 30, (const OrtSession *s, size_t *out), (s, out)) \
	F(OrtStatus *, SessionGetOutputCount, 31, (const OrtSession *s, size_t *out), (s, out)) \
	F(OrtStatus *, SessionGetOutputTypeInfo, 34, (const OrtSession *s, size_t k, OrtTypeInfo **out), (s, k, out)) \
	F(OrtStatus *, SessionGetInputName, 36, (const OrtSession *s, size_t k, OrtAllocator *a, char **out), (s, k, a, out)) \
	F(OrtStatus *, SessionGetOutputName, 37, (const OrtSession *s, size_t k, OrtAllocator *a, char **out), (s, k, a, out)) \
	F(OrtStatus *, CreateRunOptions, 39, (OrtRunOptions **out), (out)) \
	F(OrtStatus *, RunOptionsSetTerminate, 46, (OrtRunOptions *o), (o)) \
	F(OrtStatus *, RunOptionsUnsetTerminate, 47, (OrtRunOptions *o), (o)) \
	F(OrtStatus *, CreateTensorAsOrtValue, 48, \
		(OrtAllocator *a, const int64_t *dims, size_t rank, ONNXTensorElementDataType type, OrtValue **out), \
		(a, dims, rank, type, out)) \
	F(OrtStatus *, CreateTensorWithDataAsOrtValue, 49, \
		(const OrtMemoryInfo *m, void *data, size_t size, const int64_t *dims, size_t rank, ONNXTensorElementDataType type, OrtValue **out), \
		(m, data, size, dims, rank, type, out)) \
	F(OrtStatus *, IsTensor, 50, (const OrtValue *v, int *out), (v, out)) \
	F(OrtStatus *, GetTensorMutableData, 51, (OrtValue *v, void **out), (v, out)) \
	F(OrtStatus *, GetStringTensorDataLength, 53, (const OrtValue *v, size_t *out), (v, out)) \
	F(OrtStatus *, GetStringTensorContent, 54, (const OrtValue *v, void *text, size_t size, size_t *starts, size_t n), \
		(v, text, size, starts, n)) \
	F(OrtStatus *, CastTypeInfoToTensorInfo, 55, (const OrtTypeInfo *t, const OrtTensorTypeAndShapeInfo **out), (t, out)) \
	F(OrtStatus *, GetTensorElementType, 60, (const OrtTensorTypeAndShapeInfo *t, ONNXTensorElementDataType *out), (t, out)) \
	F(OrtStatus *, GetDimensionsCount, 61, (const OrtTensorTypeAndShapeInfo *t, size_t *out), (t, out)) \
	F(OrtStatus *, GetDimensions, 62, (const OrtTensorTypeAndShapeInfo *t, int64_t *dims, size_t rank), (t, dims, rank)) \
	F(OrtStatus *, GetTensorTypeAndShape, 65, (const OrtValue *v, OrtTensorTypeAndShapeInfo **out), (v, out)) \
	F(OrtStatus *, CreateMemoryInfo, 68, (const char *name, OrtAllocatorType a, int id, OrtMemType type, OrtMemoryInfo **out), \
		(name, a, id, type, out)) \
	F(OrtStatus *, AllocatorFree, 76, (OrtAllocator *a, void *p), (a, p)) \
	F(OrtStatus *, GetAllocatorWithDefaultOptions, 78, (OrtAllocator **out), (out)) \
	V(void, ReleaseEnv, 92, (OrtEnv *e), (e)) \
	V(void, ReleaseStatus, 93, (OrtStatus *s), (s)) \
	V(void, ReleaseMemoryInfo, 94, (OrtMemoryInfo *m), (m)) \
	V(void, ReleaseValue, 96, (OrtValue *v), (v)) \
	V(void, ReleaseRunOptions, 97, (OrtRunOptions *o), (o)) \
	V(void, ReleaseTypeInfo, 98, (OrtTypeInfo *t), (t)) \
	V(void, ReleaseTensorTypeAndShapeInfo, 99, (OrtTensorTypeAndShapeInfo *t), (t)) \
	F(OrtStatus *, CreateAllocator, 131, (const OrtSession *s, const OrtMemoryInfo *m, OrtAllocator **out), (s, m, out)) \
	V(void, ReleaseAllocator, 132, (OrtAllocator *a), (a)) \
	F(OrtStatus *, RunWithBinding, 133, (OrtSession *s, const OrtRunOptions *o, const OrtIoBinding *b), (s, o, b)) \
	F(OrtStatus *, CreateIoBinding, 134, (OrtSession *s, OrtIoBinding **out), (s, out)) \
	V(void, ReleaseIoBinding, 135, (OrtIoBinding *b), (b)) \
	F(OrtStatus *, BindInput, 136, (OrtIoBinding *b, const char *name, const OrtValue *v), (b, name, v)) \
	F(OrtStatus *, BindOutput, 137, (OrtIoBinding *b, const char *name, const OrtValue *v), (b, name, v)) \
	F(OrtStatus *, BindOutputToDevice, 138, (OrtIoBinding *b, const char *name, const OrtMemoryInfo *m), (b, name, m)) \
	F(OrtStatus *, GetBoundOutputValues, 140, (const OrtIoBinding *b, OrtAllocator *a, OrtValue ***out, size_t *n), (b, a, out, n)) \
	V(void, ClearBoundInputs, 141, (OrtIoBinding *b), (b)) \
	V(void, ClearBoundOutputs, 142, (OrtIoBinding *b), (b)) \
	F(OrtStatus *, AddRunConfigEntry, 165, (OrtRunOptions *o, const char *key, const char *value), (o, key, value)) \
	F(OrtStatus *, HasValue, 192, (const OrtValue *v, int *out), (v, out)) \
	F(OrtStatus *, GetTensorMemoryInfo, 194, (const OrtValue *v, const OrtMemoryInfo **out), (v, out)) \
	V(void, MemoryInfoGetDeviceType, 225, (const OrtMemoryInfo *m, OrtMemoryInfoDeviceType *out), (m, out)) \
	F(OrtStatus *, GetResizedStringTensorElementBuffer, 252, (OrtValue *v, size_t k, size_t size, char **out), (v, k, size, out)) \
	F(OrtDeviceMemoryType, MemoryInfoGetDeviceMemType, 321, (const OrtMemoryInfo *m), (m)) \
	F(OrtStatus *, SessionGetMemoryInfoForInputs, 380, (const OrtSession *s, const OrtMemoryInfo **out, size_t n), (s, out, n)) \
	F(OrtStatus *, SessionGetMemoryInfoForOutputs, 381, (const OrtSession *s, const OrtMemoryInfo **out, size_t n), (s, out, n))
