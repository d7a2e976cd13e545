"""Loads and stores, in the cheapest form that an offset's dependence on the lane allows."""

from __future__ import annotations

from typing import TypeGuard

from relayvm import sizes
from relayvm.compiler.kernels.llvm.arithmetic import memory_type
from relayvm.compiler.kernels.llvm.indices import IndexRenderer
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer, sequence, type_of
from relayvm.kernel.scalar import Buffer, Lane, lane_of
from relayvm.kernel.traversal import lookups
from relayvm.sizes import Size


def is_short_stride(stride: Size) -> TypeGuard[int]:
    return stride in (2, 3, 4)


class Memory:
    """One buffer, which lies at `base`."""

    def __init__(
        self, f: FunctionWriter, indices: IndexRenderer, base: Value, buffer: Buffer
    ) -> None:
        self._f, self._indices, self._base = f, indices, base
        self._element, self._size = memory_type(buffer.dtype), buffer.size

    def address(self, offset: Size) -> Value:
        offset = self._indices.from_first_copy(offset)
        constant = sizes.terms(offset).get((), 0)
        # The constant goes last, where it folds into the instruction that uses the address.
        steps = self._indices.summands(offset - constant) + [integer(constant)] * (constant != 0)
        pointer = self._base
        for step in steps:
            text = f"getelementptr {self._element}, {pointer}, {step}"
            pointer = self._f.pure(text, "ptr", max(pointer.lanes, step.lanes), pointer, step)
        return pointer

    def load(self, offset: Size) -> Value:
        lane = lane_of(offset)
        if lane is None:
            return self._load_at(self.address(offset), 1)
        line = sizes.split_linear(offset, lane)
        if line is None:
            return self._load_shuffled(offset, lane) or self._gather(offset, lane)
        stride, start = line
        if stride == 1:
            return self._load_run(start, lane)
        if stride == -1:
            f, backward = self._f, range(lane.width - 1, -1, -1)
            mask = f.mask and f.shuffle(f.mask, backward)
            return f.shuffle(self._load_run(start - backward[0], lane, mask), backward)
        if sizes.bounds(stride) == (0, 1):
            return self._load_broadcast(stride, start, lane)
        if is_short_stride(stride):
            return self._load_every(stride, start, lane)
        if self._f.mask is not None:
            return self._gather(offset, lane)
        return self._f.pack(
            [self.load(start + stride * position) for position in range(lane.width)]
        )

    def _load_at(self, pointer: Value, lanes: int) -> Value:
        text = f"load {type_of(self._element, lanes)}, {pointer}, align 1"
        return self._f.emit(text, self._element, lanes)

    def _load_run(self, start: Size, lane: Lane, mask: Value | None = None) -> Value:
        if (mask := mask or self._f.mask) is None:
            return self._load_at(self.address(start), lane.width)
        return self._load_active(start, lane, mask)

    def _load_active(self, start: Size, lane: Lane, mask: Value) -> Value:
        """The other lanes are 0, and may lie outside the buffer."""
        f = self._f
        return f.concatenate(
            [
                self._masked_load("load", self.address(start + part[0]), f.shuffle(mask, part))
                for part in self._parts(lane)
            ]
        )

    def _load_every(self, stride: int, start: Size, lane: Lane) -> Value:
        """Whole vectors, and a shuffle. Nothing is read past the last element, or a hidden one."""
        f, width = self._f, lane.width
        wanted = range(0, stride * width, stride)
        firsts = [min(n * width, wanted[-1] + 1 - width) for n in range(stride)]
        runs = []
        for first in firsts:
            mask = None
            if f.mask is not None:
                places = range(first, first + width)
                mask = f.shuffle(f.mask, [place // stride for place in places])
                mask = f.binary("and", mask, sequence([int(x in wanted) for x in places], "i1"))
            runs.append(self._load_run(start + first, lane, mask))
        whole = f.concatenate([*runs, *runs[: stride % 2]])
        return f.shuffle(whole, [x // width * width + x - firsts[x // width] for x in wanted])

    def _load_shuffled(self, offset: Size, lane: Lane) -> Value | None:
        """If all lanes read from one aligned block of the buffer, that block and a shuffle."""
        if self._f.mask is not None or lookups(offset):
            return None
        places = [sizes.substitute(offset, {lane: n}) for n in range(lane.width)]
        for length in (2**n for n in range(1, lane.width.bit_length())):
            start = places[0] - sizes.terms(places[0]).get((), 0) % length
            steps = [place - start for place in places]
            within = [step for step in steps if isinstance(step, int) and 0 <= step < length]
            if within == steps and start % length == 0 and self._size % length == 0:
                return self._f.shuffle(self._load_at(self.address(start), length), within)
        return None

    def _parts(self, lane: Lane) -> list[range]:
        """The lanes of each masked access.

        For AVX-512, LLVM 22 widens the mask of eight bytes by an instruction that it then takes for
        a copy, and drops if the mask is spilled. Eight more bytes would be touched at random.
        """
        step = 4 if (self._element, lane.width) == ("i8", 8) else lane.width
        return [range(first, first + step) for first in range(0, lane.width, step)]

    def _load_broadcast(self, stride: Size, start: Size, lane: Lane) -> Value:
        """An operand that may or may not be broadcast keeps its vector path, behind a branch."""
        slot = self._f.slot(self._element, lane.width)
        for is_contiguous in self._f.branches(self._indices.condition(stride)):
            self._f.write(slot, self._load_run(start, lane) if is_contiguous else self.load(start))
        return self._f.read(slot)

    def _gather(self, offset: Size, lane: Lane) -> Value:
        return self._masked_load("gather", self.address(offset), self._mask(lane))

    def _mask(self, lane: Lane) -> Value:
        return self._f.mask or self._f.splat(integer(1, "i1"), lane.width)

    def _masked_load(self, name: str, pointer: Value, mask: Value) -> Value:
        zeros, mask = Value("zeroinitializer", self._element, mask.lanes), self._opaque(mask)
        text = self._f.call(
            f"masked.{name}.{zeros.suffix}.{pointer.suffix}", zeros.type, pointer, mask, zeros
        )
        return self._f.emit(text, self._element, mask.lanes)

    def _opaque(self, mask: Value) -> Value:
        """`mask`, in a form that LLVM can neither evaluate nor match with another.

        LLVM 22 drops a load's mask in two cases: for AVX2, if it is false for a whole register;
        for AVX-512, if it has merged the load into arithmetic under that mask and then parts them.
        """
        f = self._f
        if mask.is_constant:
            return mask
        never = f.binary("icmp slt", Value("%first", "i64"), integer(0))
        return f.binary("or", mask, never)

    def store(self, offset: Size, value: Value) -> None:
        f, lane = self._f, lane_of(offset)
        if lane is None:
            # A vector gets here only if a size of 0 has cancelled its lane, and then never runs.
            f.line(f"store {f.lane(value, integer(0))}, {self.address(offset)}, align 1")
            return
        value = f.splat(value, lane.width)
        line = sizes.split_linear(offset, lane)
        is_contiguous = line is not None and line[0] == 1
        if not is_contiguous:
            self._scatter(offset, lane, value)
        elif f.mask is None:
            f.line(f"store {value}, {self.address(offset - lane)}, align 1")
        else:
            self._store_active(offset - lane, lane, value, f.mask)

    def _store_active(self, start: Size, lane: Lane, value: Value, mask: Value) -> None:
        f = self._f
        for part in self._parts(lane):
            pointer = self.address(start + part[0])
            self._masked_store("store", f.shuffle(value, part), pointer, f.shuffle(mask, part))

    def _scatter(self, offset: Size, lane: Lane, value: Value) -> None:
        self._masked_store("scatter", value, self.address(offset), self._mask(lane))

    def _masked_store(self, name: str, value: Value, pointer: Value, mask: Value) -> None:
        name = f"masked.{name}.{value.suffix}.{pointer.suffix}"
        self._f.line(self._f.call(name, "void", value, pointer, mask))

    def prefetch(self, offset: Size) -> None:
        # For reading, into the second-level cache, as data.
        self._f.line(
            self._f.call("prefetch.p0", "void", self.address(offset), "i32 0", "i32 2", "i32 1")
        )
