"""Python's side of internal/bridge: a Go tensor that speaks the DLPack protocol."""

import ctypes as c
import json
import os

go = c.CDLL(os.environ["TENSORMEM_BRIDGE"])
for function, result, arguments in [
    (go.create, c.c_size_t, [c.c_char_p]),
    (go.give, c.c_void_p, [c.c_size_t, c.c_int]),
    (go.deviceType, c.c_int, [c.c_size_t, c.c_int]),
    (go.take, c.c_size_t, [c.c_void_p]),
    (go.discard, None, [c.c_void_p]),
    (go.fill, c.c_int, [c.c_size_t, c.c_double]),
    (go.release, c.c_int, [c.c_size_t]),
    (go.waiting, c.c_int64, []),
    (go.describe, c.c_char_p, [c.c_size_t]),
    (go.lastError, c.c_char_p, []),
    (c.pythonapi.PyCapsule_New, c.py_object, [c.c_void_p, c.c_char_p, c.c_void_p]),
    (c.pythonapi.PyCapsule_GetPointer, c.c_void_p, [c.py_object, c.c_char_p]),
    (c.pythonapi.PyCapsule_SetName, c.c_int, [c.py_object, c.c_char_p]),
    (c.pythonapi.PyCapsule_IsValid, c.c_int, [c.py_object, c.c_char_p]),
]:
    function.restype, function.argtypes = result, arguments

# A capsule keeps the pointer to its name, so these must outlive it.
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"


class GoError(Exception):
    pass


def checked(result):
    if not result:
        raise GoError(go.lastError().decode())
    return result


class Tensor:
    def __init__(self, handle):
        self.handle, self.for_torch, self.capsules = checked(handle), False, []

    @classmethod
    def create(cls, dtype="float32", count=12, offset=0, dims=(3, 4), strides=(4, 1), memory="arena", readonly=False):
        request = dict(dtype=dtype, count=count, offset=offset, dims=dims, strides=strides, memory=memory, readonly=readonly)
        return cls(go.create(json.dumps(request).encode()))

    @classmethod
    def take(cls, array):
        capsule = array.__dlpack__(max_version=(1, 3))
        managed = c.pythonapi.PyCapsule_GetPointer(capsule, FRESH)
        c.pythonapi.PyCapsule_SetName(capsule, USED)  # Import takes it over even if it fails
        return cls(go.take(managed))

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if max_version is None or max_version[0] < 1 or copy:
            raise BufferError("only DLPack 1.x, and no copies")
        self.capsules.append(c.pythonapi.PyCapsule_New(checked(go.give(self.handle, self.for_torch)), FRESH, None))
        return self.capsules[-1]

    def __dlpack_device__(self):
        return checked(go.deviceType(self.handle, self.for_torch)), 0

    def describe(self):
        return json.loads(checked(go.describe(self.handle)))

    def fill(self, x):
        checked(go.fill(self.handle, x))

    def free(self):
        for capsule in self.capsules:
            if c.pythonapi.PyCapsule_IsValid(capsule, FRESH):  # a consumer refused it
                go.discard(c.pythonapi.PyCapsule_GetPointer(capsule, FRESH))
        checked(go.release(self.handle))
