# Where each frame of a run stands, in the user's names. Only failures and the stepper ask.

cdef enum:
    # A deeper backtrace leaves out the frames between these.
    INNERMOST_FRAMES = 8
    OUTERMOST_FRAMES = 4


cdef Place place_at(Executable* exe, int64_t* word) noexcept nogil:
    position = word - exe.tables.code
    return Place(position, source_at(exe, position))


cdef Place place_of_caller(Run* run, int64_t depth) noexcept nogil:
    return place_at(run.exe, (<Frame*>run.frames.data)[depth].pc - 1)


cdef FunctionRow* function_at(Executable* exe, int64_t position) noexcept nogil:
    function = exe.tables.functions
    while function.end <= position:
        function += 1
    return function


cdef inline int64_t next_instruction(Executable* exe, int64_t position) noexcept nogil:
    words = exe.tables.code + position
    return position + instruction_length(operand_letters(words[0]), words, INT64_MAX)


cdef int64_t instruction_at(Executable* exe, int64_t position) noexcept nogil:
    """The number, within its function, of the instruction that holds the word at `position`."""
    cdef int64_t number = 0
    end = next_instruction(exe, function_at(exe, position).start)
    while end <= position:
        end = next_instruction(exe, end)
        number += 1
    return number


cdef Place place_in_backtrace(Run* run, int64_t depth) noexcept nogil:
    return run.failure if depth == run.failure_depth else place_of_caller(run, depth)


cdef int64_t next_in_backtrace(Run* run, int64_t depth) noexcept nogil:
    """The depth of the next frame outward that is shown, or -1."""
    if run.failure_depth - depth + 1 < INNERMOST_FRAMES:
        return depth - 1
    return min(depth, <int64_t>OUTERMOST_FRAMES) - 1


cdef void say_backtrace(Run* run) noexcept nogil:
    """Adds the call stack to the message. With one frame, the message has already said where."""
    depth = run.failure_depth if run.failure_depth else -1
    while depth >= 0:
        place = place_in_backtrace(run, depth)
        say(run.error, "\n  in @%s", string_at(run.exe, function_at(run.exe, place.position).name))
        if place.source[0]:
            say(run.error, ", at %s", place.source)
        following = next_in_backtrace(run, depth)
        if following < depth - 1:
            say(run.error, "\n  ... and %ld more ...", depth - 1 - following)
        depth = following
