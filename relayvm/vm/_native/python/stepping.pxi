# Holds a run between instructions, for vm/stepping.py.

@cython.final
@cython.no_gc_clear  # The machine must outlast the run.
cdef class Stepper:
    cdef Run run
    cdef RelayvmError error
    cdef Caller machine
    cdef EntryPoint point
    cdef object lenders
    cdef Step state
    cdef bint is_busy
    cdef double paused_at

    def __cinit__(self, Caller machine not None, name, tuple args, dict inputs):
        self.machine = machine
        self.point = machine.find(name)
        handles = machine.begin(&self.run, &self.error, self.point, args, inputs)
        self.lenders = (args, inputs, handles)
        self.state = PAUSED
        self.paused_at = seconds_now()

    def __dealloc__(self):
        close_run(&self.run)

    @property
    def is_finished(self):
        return not self.is_busy and self.state in (FINISHED, FAILED)

    @property
    def frame_count(self):
        self.check_idle()
        return 0 if self.state == FINISHED else self.run.depth + 1

    def advance(self, stops, int64_t max_frames):
        """Runs at least one instruction, and on to a stop or until `max_frames` are left."""
        cdef Run* run = &self.run
        cdef bytearray marks = self.mark(stops)
        cdef const char* is_stop = marks
        self.check_idle()
        if self.is_finished:
            raise InputError("the run is over")
        if run.deadline:  # Time spent paused does not count.
            run.deadline += seconds_now() - self.paused_at
        self.is_busy = True
        try:
            while True:
                self.state = FAILED  # As it is after an interrupt inside a kernel.
                self.state = <Step>resume_from_python(run, is_stop, max_frames)
                if self.state == FAILED:
                    raise failure_of(run)
                if self.state != PAUSED:
                    return
                check_interrupts()
        finally:
            self.is_busy = False
            self.paused_at = seconds_now()

    def frame(self, int64_t depth):
        cdef Run* run = &self.run
        self.check_depth(depth)
        if depth < run.depth:
            place = place_of_caller(run, depth)
        elif self.state == FAILED and run.pc - 1 == run.exe.tables.code + run.failure.position:
            place = run.failure
        else:  # A timeout is noticed at a jump or a call, which is still made.
            place = place_at(run.exe, run.pc)
        return describe_frame(run.exe, place, depth)

    def register(self, int64_t depth, int64_t number):
        self.check_depth(depth)
        registers, count = self.run.registers, self.run.register_count
        for caller in range(self.run.depth - 1, depth - 1, -1):
            count = (<Frame*>self.run.frames.data)[caller].register_count
            registers -= count
        if not 0 <= number < count:
            raise InputError(f"there is no register {number}: the frame has {count}")
        return new_handle(retain(registers[number]), self)

    def open(self, Handle handle not None):
        """The kind of a handle's value, and a detail. The value stays as the run needs it."""
        value = handle.value
        tag = tag_of(value)
        if tag == EMPTY:
            return "empty", None
        if tag == ADDRESS or tag == ARENA:
            return "slot" if tag == ADDRESS else "arena", value.bits
        if tag == SCALAR:
            return "tensor", export_array(value)
        if is_tensor(value):
            return "tensor", array_of(copy_tensor(NULL, tensor_of(value)), "a copy of the register")
        record = record_of(value)
        if tag == REFERENCE:
            return "reference", (<uintptr_t>record, new_handle(read_cell(<Cell*>record), self))
        if tag == CLOSURE:
            name = text_at(self.run.exe, self.run.exe.tables.functions[record.label].name)
            fields = fields_of(record)
            captures = [new_handle(retain(fields[index]), self) for index in range(record.count)]
            return "function", (name, captures)
        return KINDS[tag], None

    def export_result(self):
        if self.state != FINISHED:
            raise InputError("the run has no result")
        return self.machine.export_result(&self.run, self.point, self.lenders)

    cdef bytearray mark(self, stops):
        """For each word of code, whether to stop there. A stop numbers a function and its code."""
        cdef int64_t function, instruction
        exe = self.run.exe
        marks = bytearray(exe.counts[SECTION_CODE])
        for function, instruction in stops:
            if not 0 <= function < exe.counts[SECTION_FUNCTIONS]:
                raise InputError(f"there is no function {function}")
            row = &exe.tables.functions[function]
            position, number = row.start, 0
            while position < row.end and number != instruction:
                position = next_instruction(exe, position)
                number += 1
            if position == row.end:
                raise InputError(f"@{text_at(exe, row.name)} has no instruction {instruction}")
            marks[position] = 1
        return marks

    cdef int check_idle(self) except -1:
        if self.is_busy:
            raise InputError("the run is not paused: another call is advancing it")
        return 0

    cdef int check_depth(self, int64_t depth) except -1:
        if not 0 <= depth < self.frame_count:
            raise InputError(f"there is no frame {depth}: the run has {self.frame_count}")
        return 0
