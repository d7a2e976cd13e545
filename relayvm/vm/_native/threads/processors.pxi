# How many threads this process may keep busy.

cdef enum:
    PATH_BYTES = 4096


cdef int64_t default_threads() noexcept nogil:
    quota = processor_quota("/proc/self/cgroup", "/sys/fs/cgroup")
    return max(min(allowed_processors(), quota), <int64_t>1)


cdef int64_t processor_quota(const char* membership, const char* root) noexcept nogil:
    """The tightest quota of this process's control group and those above it, rounded up."""
    cdef char group[PATH_BYTES]
    cdef int64_t quota = -1, period = 0
    # Version 1, as a container sees it.
    read_numbers(root, "/cpu", "cpu.cfs_quota_us", &quota, NULL)
    read_numbers(root, "/cpu", "cpu.cfs_period_us", &period, NULL)
    tightest = whole_processors(quota, period)

    find_group(membership, group)
    while True:
        quota = -1
        read_numbers(root, group, "cpu.max", &quota, &period)
        tightest = min(tightest, whole_processors(quota, period))
        parent_end = strrchr(group, c"/")
        if parent_end == NULL:
            return tightest
        parent_end[0] = 0


cdef int64_t whole_processors(int64_t quota, int64_t period) noexcept nogil:
    return (quota - 1) // period + 1 if quota > 0 and period > 0 else INT64_MAX


cdef void find_group(const char* membership, char* group) noexcept nogil:
    cdef char line[PATH_BYTES]
    group[0] = 0
    file = fopen(membership, "re")
    if file != NULL:
        while fgets(line, PATH_BYTES, file) != NULL:
            sscanf(line, "0::%[^\n]", group)
        fclose(file)


cdef void read_numbers(
    const char* root, const char* group, const char* name, int64_t* first, int64_t* second
) noexcept nogil:
    """Leaves alone the numbers that the file does not give."""
    cdef char path[2 * PATH_BYTES]
    snprintf(path, sizeof(path), "%s%s/%s", root, group, name)
    file = fopen(path, "re")
    if file != NULL:
        if fscanf(file, "%ld", first) == 1 and second != NULL:
            fscanf(file, "%ld", second)
        fclose(file)
