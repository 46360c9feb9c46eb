"""Support for tests of a device."""
