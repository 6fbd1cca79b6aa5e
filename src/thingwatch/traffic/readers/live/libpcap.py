"""The functions of libpcap that a live capture needs."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from ctypes.util import find_library
from functools import cache

from thingwatch.core.errors import UsageError

ERROR_BYTES = 256
NO_SUCH_DEVICE, PERMISSION_DENIED = -5, -8
NETMASK_UNKNOWN = 0xFFFFFFFF


class Program(ctypes.Structure):
    _fields_ = (("length", c_uint), ("instructions", c_void_p))


class Statistics(ctypes.Structure):
    _fields_ = (("received", c_uint), ("dropped", c_uint), ("dropped_by_interface", c_uint))


# By name: what it returns, then what it takes.
_FUNCTIONS = {
    "pcap_create": (c_void_p, c_char_p, c_char_p),
    "pcap_set_snaplen": (c_int, c_void_p, c_int),
    "pcap_set_promisc": (c_int, c_void_p, c_int),
    "pcap_set_timeout": (c_int, c_void_p, c_int),
    "pcap_set_buffer_size": (c_int, c_void_p, c_int),
    "pcap_activate": (c_int, c_void_p),
    "pcap_setnonblock": (c_int, c_void_p, c_int, c_char_p),
    "pcap_get_selectable_fd": (c_int, c_void_p),
    "pcap_compile": (c_int, c_void_p, POINTER(Program), c_char_p, c_int, c_uint),
    "pcap_setfilter": (c_int, c_void_p, POINTER(Program)),
    "pcap_freecode": (None, POINTER(Program)),
    "pcap_dispatch": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "pcap_stats": (c_int, c_void_p, POINTER(Statistics)),
    "pcap_dump_fopen": (c_void_p, c_void_p, c_void_p),
    "pcap_dump_flush": (c_int, c_void_p),
    "pcap_dump_close": (None, c_void_p),
    "pcap_geterr": (c_char_p, c_void_p),
    "pcap_statustostr": (c_char_p, c_int),
    "pcap_close": (None, c_void_p),
    "fdopen": (c_void_p, c_int, c_char_p),  # of the C library that it links
}


@cache
def libpcap() -> ctypes.CDLL:
    name = find_library("pcap")
    if name is None:
        raise UsageError("--interface needs libpcap; on Debian: apt install libpcap0.8")
    library = ctypes.CDLL(name)
    for function, (result, *arguments) in _FUNCTIONS.items():
        getattr(library, function).restype = result
        getattr(library, function).argtypes = arguments
    return library
