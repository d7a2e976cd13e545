# Lets tests reach parts of the core that no call shows.


def checksum(bytes data, uint32_t start=0):
    """The CRC-32 that the loader uses."""
    return extend_checksum(start, <const char*>data, len(data))


def cgroup_quota(membership, root):
    """How many processors the control groups under `root` allow, or None for any number."""
    quota = processor_quota(os.fsencode(membership), os.fsencode(root))
    return None if quota == INT64_MAX else quota


def memory_statistics():
    """The process's bytes in use and in the depot, and how often the depot has called malloc."""
    return {"lent": depot.lent, "cached": depot.cached, "mallocs": depot.mallocs}


def fail_allocation_at(int64_t number):
    """For tests: the process's `number`th allocation from now fails, or none for 0.

    Returns how far off the failure that was planned before still was.
    """
    global allocations_until_failure
    trim_memory()
    earlier, allocations_until_failure = allocations_until_failure, number
    return earlier


def guard_buffers(side):
    """For tests: each new buffer's "start" or "end" touches a forbidden page, or with None not."""
    if not guards.side:
        trim_memory()  # Or else cached blocks would stand in for guarded ones.
    if not set_guards({None: UNGUARDED, "start": AT_START, "end": AT_END}[side]):
        raise MemoryError("there is no address space for guarded buffers")
