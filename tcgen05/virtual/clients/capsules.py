"""Reading and changing the C pointer in a Python capsule."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p, py_object
from typing import Any

_get_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_set_pointer = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(("PyCapsule_SetPointer", ctypes.pythonapi))


def pointer(capsule: object) -> int:
    return _get_pointer(capsule, _get_name(capsule))


def set_pointer(capsule: object, target: Any) -> None:
    """`target` is a ctypes function or array, which the caller keeps alive."""
    _set_pointer(capsule, ctypes.cast(target, c_void_p))
