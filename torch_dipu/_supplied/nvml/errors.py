"""NVML's error codes, each with the class that pynvml raises for it."""

from typing import ClassVar

NVML_SUCCESS = 0
NVML_ERROR_UNINITIALIZED = 1
NVML_ERROR_INVALID_ARGUMENT = 2
NVML_ERROR_NOT_SUPPORTED = 3
NVML_ERROR_NO_PERMISSION = 4
NVML_ERROR_ALREADY_INITIALIZED = 5
NVML_ERROR_NOT_FOUND = 6
NVML_ERROR_INSUFFICIENT_SIZE = 7
NVML_ERROR_DRIVER_NOT_LOADED = 9
NVML_ERROR_TIMEOUT = 10
NVML_ERROR_LIBRARY_NOT_FOUND = 12
NVML_ERROR_FUNCTION_NOT_FOUND = 13
NVML_ERROR_GPU_IS_LOST = 15
NVML_ERROR_LIB_RM_VERSION_MISMATCH = 18
NVML_ERROR_NO_DATA = 21
NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25
NVML_ERROR_UNKNOWN = 999


class NVMLError(Exception):
    """Given a code, it makes an instance of that code's class."""

    value: int
    _text = ""
    _classes: ClassVar[dict[int, type["NVMLError"]]] = {}

    def __new__(cls, value: int | None = None) -> "NVMLError":
        if cls is not NVMLError:
            return super().__new__(cls)
        code = NVML_ERROR_UNKNOWN if value is None else value
        error = super().__new__(cls._classes.get(code, cls))
        error.value = code
        return error

    def __str__(self) -> str:
        return self._text or f"NVML Error with code {self.value}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NVMLError) and self.value == other.value

    def __hash__(self) -> int:
        return self.value


def _error(name: str, code: int, text: str) -> type[NVMLError]:
    members = {"value": code, "_text": text, "__module__": __name__}
    NVMLError._classes[code] = type(f"NVMLError_{name}", (NVMLError,), members)
    return NVMLError._classes[code]


NVMLError_Uninitialized = _error("Uninitialized", NVML_ERROR_UNINITIALIZED, "Uninitialized")
NVMLError_InvalidArgument = _error(
    "InvalidArgument", NVML_ERROR_INVALID_ARGUMENT, "Invalid Argument"
)
NVMLError_NotSupported = _error("NotSupported", NVML_ERROR_NOT_SUPPORTED, "Not Supported")
NVMLError_NoPermission = _error(
    "NoPermission", NVML_ERROR_NO_PERMISSION, "Insufficient Permissions"
)
NVMLError_AlreadyInitialized = _error(
    "AlreadyInitialized", NVML_ERROR_ALREADY_INITIALIZED, "Already Initialized"
)
NVMLError_NotFound = _error("NotFound", NVML_ERROR_NOT_FOUND, "Not Found")
NVMLError_InsufficientSize = _error(
    "InsufficientSize", NVML_ERROR_INSUFFICIENT_SIZE, "Insufficient Size"
)
NVMLError_DriverNotLoaded = _error(
    "DriverNotLoaded", NVML_ERROR_DRIVER_NOT_LOADED, "Driver Not Loaded"
)
NVMLError_Timeout = _error("Timeout", NVML_ERROR_TIMEOUT, "Timeout")
NVMLError_LibraryNotFound = _error(
    "LibraryNotFound", NVML_ERROR_LIBRARY_NOT_FOUND, "NVML Shared Library Not Found"
)
NVMLError_FunctionNotFound = _error(
    "FunctionNotFound", NVML_ERROR_FUNCTION_NOT_FOUND, "Function Not Found"
)
NVMLError_GpuIsLost = _error("GpuIsLost", NVML_ERROR_GPU_IS_LOST, "GPU is lost")
NVMLError_LibRmVersionMismatch = _error(
    "LibRmVersionMismatch", NVML_ERROR_LIB_RM_VERSION_MISMATCH, "The library and the driver differ"
)
NVMLError_NoData = _error("NoData", NVML_ERROR_NO_DATA, "No data")
NVMLError_ArgumentVersionMismatch = _error(
    "ArgumentVersionMismatch", NVML_ERROR_ARGUMENT_VERSION_MISMATCH, "Argument version mismatch"
)
NVMLError_Unknown = _error("Unknown", NVML_ERROR_UNKNOWN, "Unknown Error")


def nvmlExceptionClass(nvmlErrorCode: int) -> type[NVMLError]:
    if nvmlErrorCode not in NVMLError._classes:
        raise ValueError(f"{nvmlErrorCode} is not one of NVML's error codes.")
    return NVMLError._classes[nvmlErrorCode]


def nvmlErrorString(result: int) -> str:
    return "Success" if result == NVML_SUCCESS else str(NVMLError(result))
