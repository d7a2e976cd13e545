# How many threads this process may keep busy.

cdef enum:
    PATH_BYTES = 4096


cdef int64_t default_threads() noexcept nogil:
    quota = processor_quota("/proc/self/cgroup", "/sys/fs/cgroup")
    return max(min(allowed_processors(), quota), <int64_t>1)


cdef int64_t processor_quota(const char* membership, const char* root) noexcept nogil:
    """The tightest quota of this process's control group and those above it, rounded up."""
    cdef char first[PATH_BYTES + 4]
    cdef char second[PATH_BYTES]
    find_groups(membership, first, second)
    return min(tightest_quota(root, first), tightest_quota(root, second))


cdef int64_t tightest_quota(const char* root, char* group) noexcept nogil:
    """A container may see its own group as the root, so any level may be missing."""
    cdef int64_t quota, period = 0, tightest = INT64_MAX
    while True:
        quota = -1
        read_numbers(root, group, "cpu.max", &quota, &period)
        read_numbers(root, group, "cpu.cfs_quota_us", &quota, NULL)
        read_numbers(root, group, "cpu.cfs_period_us", &period, NULL)
        if quota > 0 and period > 0:
            tightest = min(tightest, (quota - 1) // period + 1)
        parent_end = strrchr(group, c"/")
        if parent_end == NULL:
            return tightest
        parent_end[0] = 0


cdef void find_groups(const char* membership, char* first, char* second) noexcept nogil:
    """The process's folders below the root, in the first version of control groups and the second."""
    cdef char line[PATH_BYTES]
    cdef char controllers[PATH_BYTES + 2]
    memcpy(first, b"/cpu", 5)
    second[0], controllers[0] = 0, c","
    file = fopen(membership, "re")
    if file != NULL:
        while fgets(line, PATH_BYTES, file) != NULL:
            sscanf(line, "0::%[^\n]", second)
            if sscanf(line, "%*d:%[^:]", controllers + 1) == 1:
                if strstr(strcat(controllers, ","), ",cpu,"):
                    sscanf(line, "%*d:%*[^:]:%[^\n]", first + 4)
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
