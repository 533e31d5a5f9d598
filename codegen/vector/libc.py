"""The functions of the C library that generated code calls, other than those of mathematics."""

from typing import Any

from .function import Function, Value

_DECLARATIONS = {
    "free": "p:",
    "calloc": "ii:p",
    "posix_memalign": "pii:n",
    "madvise": "pin:n",
    "memcmp": "ppi:n",
    "memmove": "ppi:p",
    "memset": "pni:p",
    "strlen": "p:i",
    "strcpy": "pp:p",
    "strcat": "pp:p",
    "dirname": "p:p",
    "fopen": "pp:p",
    "fread": "piip:i",
    "fwrite": "piip:i",
    "fseek": "pin:n",
    "ftell": "p:i",
    "ferror": "p:n",
    "fflush": "p:n",
    "fileno": "p:n",
    "fclose": "p:n",
    "fsync": "n:n",
    "fchmod": "nn:n",
    "flock": "nn:n",
    "stat": "pp:n",
    "rename": "pp:n",
    "unlink": "p:n",
    "opendir": "p:p",
    "dirfd": "p:n",
    "closedir": "p:n",
    "clock_gettime": "np:n",
    "getauxval": "i:i",
    "getpagesize": ":n",
    "get_phys_pages": ":i",
    "get_nprocs": ":n",
    "sched_getcpu": ":n",
    "pthread_create": "pppp:n",
    "pthread_join": "pp:n",
    "pthread_mutex_init": "pp:n",
    "pthread_mutex_lock": "p:n",
    "pthread_mutex_unlock": "p:n",
    "pthread_cond_init": "pp:n",
    "pthread_cond_wait": "pp:n",
    "pthread_cond_broadcast": "p:n",
}
"""The letters of the parameters, and that of the result."""


def libc(fn: Function, name: str, *arguments: Value | bytes | None) -> Any:
    """Call one. Bytes become a C string, and None a null pointer."""
    plain = lambda x: fn.data(x + b"\0") if isinstance(x, bytes) else x
    values = [fn.address(None) if x is None else plain(x) for x in arguments]
    parameters, returns = _DECLARATIONS[name].split(":")
    return fn.call_named(name, parameters, returns, values)
