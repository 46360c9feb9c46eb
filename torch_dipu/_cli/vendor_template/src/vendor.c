/* The dipu vendor "@NAME@". CPU memory stands in for the chip's, so that it works as it is.
 * Replace each part marked "Driver:" with a call to yours. dipu/vendor.h has the rules. */
#include "dipu/vendor.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxDevices = 64, kAlignment = 64 };

/* A setting of this vendor's own. dipu checks the user's value, and `dipu info` lists it. */
static const DipuSetting kCapacity = {
    .struct_size = sizeof(DipuSetting),
    .name = "DIPU_@CAPITALS@_CAPACITY",
    .kind = DIPU_SETTING_BYTES,
    .default_value = "8GiB",
    .description = "The memory of each device.",
    .minimum = 1 << 20,
};

static const DipuServices* dipu;
static uint64_t total_memory;
static _Atomic uint64_t used_memory[kMaxDevices];

/* The text reaches the user, so keep the driver's own words. */
static DipuStatus fail(DipuStatus status, DipuError* error, const char* cause) {
  (void)snprintf(error->message, sizeof(error->message), "%s", cause);
  return status;
}

static DipuStatus device_count(int32_t* count, DipuError* error) {
  (void)error;
  /* Driver: start it here, and no sooner, so that a program can fork after its imports. */
  *count = (int32_t)dipu->setting_number("DIPU_DEVICE_COUNT");
  return DIPU_OK;
}

static DipuStatus device_info(int32_t device, DipuDeviceInfo* info, DipuError* error) {
  (void)error;
  /* Driver: describe the device. Only total_memory is required. */
  info->total_memory = total_memory;
  info->free_memory = total_memory - used_memory[device];
  info->alignment = kAlignment;
  return DIPU_OK;
}

static DipuStatus allocate(int32_t device, size_t bytes, void** address, DipuError* error) {
  /* Driver: allocate. dipu caches, so calls are few and large. */
  uint64_t used = used_memory[device];
  do {
    if (bytes > total_memory - used) return fail(DIPU_OUT_OF_MEMORY, error, "the device is full");
  } while (!atomic_compare_exchange_weak(&used_memory[device], &used, used + bytes));
  *address = aligned_alloc(kAlignment, (bytes + kAlignment - 1) / kAlignment * kAlignment);
  if (*address != NULL) return DIPU_OK;
  used_memory[device] -= bytes;
  return fail(DIPU_OUT_OF_MEMORY, error, "the CPU has no memory left");
}

static DipuStatus release(int32_t device, void* address, size_t bytes, DipuError* error) {
  (void)error;
  /* Driver: free. No queued work uses the memory any more. */
  free(address);
  used_memory[device] -= bytes;
  return DIPU_OK;
}

static DipuStatus copy(int32_t device, DipuCopyKind kind, void* destination, const void* source,
                       size_t bytes, DipuError* error) {
  (void)device, (void)kind, (void)error;
  /* Driver: copy in the direction of `kind`, at any alignment, and wait for the bytes to arrive. */
  memcpy(destination, source, bytes);
  return DIPU_OK;
}

const DipuVendor* dipu_vendor_open(const DipuServices* services) {
  static DipuVendor vendor = {
      .struct_size = sizeof(DipuVendor),
      .abi_major = DIPU_ABI_MAJOR,
      .name = "@NAME@",
      .device_count = device_count,
      .device_info = device_info,
      .allocate = allocate,
      .free = release,
      .copy = copy,
  };
  dipu = services;
  dipu->declare_setting(&kCapacity);
  total_memory = (uint64_t)dipu->setting_number(kCapacity.name);
  /* Optional groups go here. */
  return &vendor;
}
