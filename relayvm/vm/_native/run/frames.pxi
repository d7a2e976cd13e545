# Calls and returns, on a stack in the heap.

cdef enum:
    MAX_FRAMES = 4_000_000
    MAX_STACK_REGISTERS = 1 << 27  # 2 GiB.
    CALL_FUEL = 256


cdef inline Step call_function(
    Run* run, Value* dst, int64_t function, Record* closure, Words args
) noexcept nogil:
    row = &run.exe.tables.functions[function]
    caller = Frame(run.pc, run.register_count, dst - run.registers)
    if run.depth + 1 >= MAX_FRAMES:
        return fail(run, "the recursion is deeper than the limit of %d calls", <int>MAX_FRAMES)
    if not reserve(run.heap, &run.frames, (run.depth + 1) * sizeof(Frame)):
        return fail_allocation(run)
    if build_frame(run, row, closure, args) == FAILED:
        return FAILED
    step = spend_fuel(run, CALL_FUEL, JUMPED)  # Now, so that a timeout names this call.
    (<Frame*>run.frames.data)[run.depth] = caller
    run.depth += 1
    run.registers += run.register_count
    enter_function(run, row)
    return step


cdef inline Step tail_call(Run* run, int64_t function, Record* closure, Words args) noexcept nogil:
    row = &run.exe.tables.functions[function]
    if build_frame(run, row, closure, args) == FAILED:
        return FAILED
    step = spend_fuel(run, CALL_FUEL, JUMPED)
    release_all(run.heap, run.registers, run.register_count)
    memmove(run.registers, run.registers + run.register_count, row.registers * sizeof(Value))
    enter_function(run, row)
    return step


cdef inline void enter_function(Run* run, FunctionRow* function) noexcept nogil:
    run.register_count = function.registers
    run.pc = run.exe.tables.code + function.start


cdef inline Step build_frame(
    Run* run, FunctionRow* function, Record* closure, Words args
) noexcept nogil:
    """Fills a frame just above the newest. The stack may move."""
    cdef int64_t captures = 0
    base = run.registers - <Value*>run.stack.data
    top = base + run.register_count + function.registers
    if top > MAX_STACK_REGISTERS:
        return fail(run, "the recursion is too deep: its %ld calls fill the stack", run.depth)
    if not reserve(run.heap, &run.stack, top * sizeof(Value)):
        return fail_allocation(run)
    run.registers = <Value*>run.stack.data + base

    frame = run.registers + run.register_count
    if closure != NULL:
        captures = copy_captures(closure, frame)
    for index in range(args.count):
        frame[captures + index] = retain(run.registers[args.items[index]])
    others = function.registers - function.parameters
    memset(frame + function.parameters, 0, others * sizeof(Value))
    return NEXT


cdef inline int64_t copy_captures(Record* closure, Value* frame) noexcept nogil:
    for index in range(closure.count):
        frame[index] = retain(fields_of(closure)[index])
    return closure.count


cdef inline bint can_call(Executable* exe, Value value, int64_t arguments) noexcept nogil:
    if tag_of(value) != CLOSURE:
        return False
    closure = record_of(value)
    return closure.count + arguments == exe.tables.functions[closure.label].parameters


cdef inline Step leave_function(Run* run, Value result) noexcept nogil:
    release_all(run.heap, run.registers, run.register_count)
    if run.depth == 0:
        run.register_count = 0
        run.result = result
        return FINISHED
    run.depth -= 1
    caller = (<Frame*>run.frames.data)[run.depth]
    run.pc = caller.pc
    run.register_count = caller.register_count
    run.registers -= caller.register_count
    assign(run.heap, run.registers + caller.destination, result)
    return JUMPED
