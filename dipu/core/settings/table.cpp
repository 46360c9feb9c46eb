// Every environment variable that dipu reads. A test keeps docs/settings.md equal to this table.
#include <array>

#include "dipu/core/settings/setting.h"

namespace dipu {
namespace {

using enum SettingType;

constexpr int64_t kMiB = int64_t{1} << 20;

constexpr auto kTable = std::to_array<Setting>({
    {.name = "DIPU_VENDOR",
     .type = kText,
     .meaning = "The vendor to use: a name, or the path of its library. By default, the first that "
                "is present of the installed vendors and `host`."},
    {.name = "DIPU_AUTOLOAD",
     .type = kBoolean,
     .default_value = "false",
     .meaning = "Load dipu with `import torch`. `dipu run` turns this on."},
    {.name = "DIPU_DEVICE_COUNT",
     .type = kInteger,
     .default_value = "1",
     .meaning = "The number of devices that `host` offers.",
     .min = 1,
     .max = 64},
    {.name = "DIPU_DEVICE_MEMORY",
     .type = kBytes,
     .meaning = "The memory of each `host` device. By default, what the machine or its cgroup has.",
     .min = 2 * kMiB},
    {.name = "DIPU_MOCK_CUDA",
     .type = kBoolean,
     .default_value = "true",
     .meaning = "Off: leave `\"cuda\"` and `torch.cuda` alone. The device is `\"dipu\"`."},
    {.name = "DITORCH_DISABLE_MOCK",
     .type = kBoolean,
     .default_value = "false",
     .meaning = "On: the same as turning `DIPU_MOCK_CUDA` off."},
    {.name = "DIPU_PYTHON_DEVICE_AS_CUDA",
     .type = kBoolean,
     .default_value = "true",
     .meaning = "Off: `\"cuda\"` still reaches the device, but tensors report `\"dipu\"`."},
    {.name = "DITORCH_SHOW_DEVICE_AS_CUDA",
     .type = kBoolean,
     .default_value = "true",
     .meaning = "Off: the same as turning `DIPU_PYTHON_DEVICE_AS_CUDA` off."},
    {.name = "DIPU_SYNC_EXEC_MODE",
     .type = kBoolean,
     .default_value = "false",
     .meaning = "Wait for the stream after each op and copy, so that a fault is raised by the line "
                "that caused it."},
});

constexpr auto kInertNames = std::to_array<std::string_view>({
    "DIPU_AUTOCOMPARE_OPS_LIST",
    "DIPU_BS_ALLOCATOR_MIN_ALLOCATE_SIZE",
    "DIPU_BS_MORE_ADAPTABLE",
    "DIPU_CHECK_TENSOR_DEVICE",
    "DIPU_CPU_AFFINITY",
    "DIPU_CUDA_EVENT_TIMING",
    "DIPU_DEBUG_ALLOCATOR",
    "DIPU_DEVICE",
    "DIPU_DEVICE_MEMCACHING_ALGORITHM",
    "DIPU_DISABLE_FLUSH_READY_EVENT",
    "DIPU_DISABLE_FORCE_FALLBACK_COPY_TENSOR",
    "DIPU_DUMP_OP_ARGS",
    "DIPU_FLUSH_READY_EVENT_INTERVAL",
    "DIPU_FORCE_FALLBACK_ASCEND_P2P_COPY",
    "DIPU_FORCE_FALLBACK_OPS_LIST",
    "DIPU_HOST_MEMCACHING_ALGORITHM",
    "DIPU_IMMEDIATE_REGISTER_OP",
    "DIPU_KEEP_TORCHOP_DEFAULT_IMPL_OPS",
    "DIPU_LOG_FALLBACK_INFO",
    "DIPU_MAX_ASYNC_RESOURCE_POOL_LENGTH",
    "DIPU_MAX_EXTEND_SIZE",
    "DIPU_MEM_CHECK",
    "DIPU_MEM_CHECK_ENABLE_BACKTRACE",
    "DIPU_MEM_CHECK_LOG_INTERVAL",
    "DIPU_MEM_CHECK_MAX_BLOCK",
    "DIPU_PATCH_CUDA_CACHED_ALLOCATOR",
    "DIPU_TORCH_ALLOCATOR_CONF",
    "DIPU_TRACK_ACL",
    "DIPU_TRACK_HCCL",
    "DIPU_WITH_DIOPI_LIBRARY",
});

}  // namespace

std::span<const Setting> setting_table() { return kTable; }

std::span<const std::string_view> inert_setting_names() { return kInertNames; }

}  // namespace dipu
