"""The devices under their former module's name."""

from mkscale.compute.backend import Device, device_for
from mkscale.compute.cuda.backend import Cuda
from mkscale.compute.host import Host

__all__ = ["Cuda", "Device", "Host", "device_for"]
