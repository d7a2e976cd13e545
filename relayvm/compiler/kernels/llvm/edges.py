"""Loads and stores of some lanes for NEON, which has no masks. LLVM would branch on each lane.

A vector that lies inside its buffer is read whole, and its hidden lanes are cleared. Otherwise, and
for stores, the active lanes are mostly a prefix, as at the end of a row. They move in pieces of 8,
4, 2 and 1 lanes, as the bits of their number say. Any other mask takes a loop over its lanes.
"""

from __future__ import annotations

from relayvm import dtypes, sizes
from relayvm.compiler.kernels.llvm.indices import IndexRenderer
from relayvm.compiler.kernels.llvm.memory import Memory
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer
from relayvm.kernel.scalar import Buffer, Lane
from relayvm.sizes import Size
from relayvm.target import Processor


def memory_kind(processor: Processor) -> type[Memory]:
    return MemoryWithoutMasks if "neon" in processor.features else Memory


class MemoryWithoutMasks(Memory):
    def __init__(
        self, f: FunctionWriter, indices: IndexRenderer, base: Value, buffer: Buffer
    ) -> None:
        super().__init__(f, indices, base, buffer)
        self._itemsize = dtypes.itemsize(buffer.dtype)

    def _load_active(self, start: Size, lane: Lane, mask: Value) -> Value:
        return self._load_strided(1, start, lane, mask)

    def _load_every(self, stride: int, start: Size, lane: Lane) -> Value:
        if (mask := self._f.mask) is None:
            return super()._load_every(stride, start, lane)
        return self._load_strided(stride, start, lane, mask)

    def _load_strided(self, stride: int, start: Size, lane: Lane, mask: Value) -> Value:
        f, pointer = self._f, self.address(start)
        result = f.slot(self._element, lane.width)
        for is_inside in f.branches(self._is_inside(pointer, stride * (lane.width - 1))):
            if is_inside:
                with f.scope(None):
                    f.write(result, self._cleared(self.load(start + stride * lane), mask))
            elif stride == 1 and sizes.prove(start >= 0):  # Others seldom have a prefix.
                for is_prefix in f.branches(self._is_prefix(mask)):
                    load = self._load_pieces if is_prefix else self._load_each
                    f.write(result, load(pointer, mask))
            else:
                f.write(result, self._load_each(pointer, mask, stride))
        return f.read(result)

    def _is_inside(self, pointer: Value, reach: int) -> Value:
        """Whether the buffer has this element, and the one that lies `reach` after it."""
        f, limit = self._f, sizes.maximum(self._size - reach, 0) * self._itemsize
        here, base = (f.convert("ptrtoint", x, "i64") for x in (pointer, self._base))
        return f.binary("icmp ult", f.binary("sub", here, base), self._indices.value(limit))

    def _cleared(self, value: Value, mask: Value) -> Value:
        """Unlike a selection, this widens the mask only once, outside the loops that use it."""
        f, bits = self._f, f"i{8 * self._itemsize}"
        kept = f.binary("and", f.convert("bitcast", value, bits), f.convert("sext", mask, bits))
        return f.convert("bitcast", kept, self._element)

    def _load_pieces(self, pointer: Value, mask: Value) -> Value:
        """From the last piece back, each pushing those after it along."""
        f, found = self._f, self._zeros(1)
        for length in reversed(_piece_lengths(mask)):
            longer = f.slot(self._element, 2 * length)
            for exists in f.branches(self._has_piece(mask, length)):
                if exists:
                    halves = [self._load_at(self._piece(pointer, mask, length), length), found]
                else:
                    halves = [f.here(found), self._zeros(length)]
                f.write(longer, f.pack(halves) if length == 1 else f.concatenate(halves))
            found = f.read(longer)
        return found

    def _load_each(self, pointer: Value, mask: Value, stride: int = 1) -> Value:
        f, copy = self._f, self._spare(mask.lanes)
        f.line(f"store {self._zeros(mask.lanes)}, {copy}, align 1")
        with f.when(f.any(mask)):
            self._copy_active(pointer, copy, mask, stride)
        return self._load_at(copy, mask.lanes)

    def _store_active(self, start: Size, lane: Lane, value: Value, mask: Value) -> None:
        """Hidden lanes are never written, even as they were, since another task may own them."""
        f, pointer, bits = self._f, self.address(start), self._f.lane_bits(mask)
        for is_prefix in f.branches(self._is_prefix(mask)):
            if is_prefix:
                self._store_pieces(pointer, value, mask)
                continue
            for is_whole in f.branches(f.binary("icmp eq", bits, integer(-1, bits.element))):
                place = pointer if is_whole else self._spare(lane.width)
                f.line(f"store {value}, {place}, align 1")
                if not is_whole:
                    self._copy_active(place, pointer, mask)

    def _store_pieces(self, pointer: Value, value: Value, mask: Value) -> None:
        f = self._f
        for length in _piece_lengths(mask):
            left = f.slot(self._element, length)
            for exists in f.branches(self._has_piece(mask, length)):
                rest = f.shuffle(f.here(value), range(length))
                if exists:
                    f.line(f"store {rest}, {self._piece(pointer, mask, length)}, align 1")
                    rest = f.shuffle(f.here(value), range(length, 2 * length))
                f.write(left, rest)
            value = f.read(left)

    def _is_prefix(self, mask: Value) -> Value:
        """Whether no active lane follows a hidden one, and some lane is hidden."""
        f, bits = self._f, self._f.lane_bits(mask)
        carries = f.binary("xor", bits, f.binary("add", bits, integer(1, bits.element)))
        return f.binary("icmp ugt", carries, bits)

    def _prefix_length(self, mask: Value) -> Value:
        bits = self._f.lane_bits(mask)
        return self._lowest_bit(self._f.binary("xor", bits, integer(-1, bits.element)))

    def _has_piece(self, mask: Value, length: int) -> Value:
        f = self._f
        bit = f.binary("and", f.here(self._prefix_length(mask)), integer(length))
        return f.binary("icmp ne", bit, integer(0))

    def _piece(self, pointer: Value, mask: Value, length: int) -> Value:
        """It comes after all longer ones."""
        if 2 * length == mask.lanes:
            return pointer
        f, count = self._f, self._f.here(self._prefix_length(mask))
        return self._after(pointer, f.binary("and", count, integer(-2 * length)))

    def _copy_active(self, source: Value, destination: Value, mask: Value, stride: int = 1) -> None:
        """Some lane must be active. `stride` is the source's."""
        f, bits = self._f, self._f.lane_bits(mask)
        f.line(f"{f.call('sideeffect', 'void')} cold")  # So that other paths get the registers.
        f.write(left := f.slot(bits.element), bits)
        with f.loop() as done:
            position = self._lowest_bit(bits := f.read(left))
            element = self._load_at(
                self._after(source, f.binary("mul", position, integer(stride))), 1
            )
            f.line(f"store {element}, {self._after(destination, position)}, align 1")
            rest = f.binary("and", bits, f.binary("sub", bits, integer(1, bits.element)))
            f.write(left, rest)
            f.leave_unless(f.binary("icmp ne", rest, integer(0, bits.element)), done)

    def _gather(self, offset: Size, lane: Lane) -> Value:
        if (mask := self._f.mask) is None:
            return super()._gather(offset, lane)
        every = self._f.splat(integer(1, "i1"), lane.width)
        return self._cleared(self._masked_load("gather", self._diverted(offset, mask), every), mask)

    def _scatter(self, offset: Size, lane: Lane, value: Value) -> None:
        if (mask := self._f.mask) is None:
            return super()._scatter(offset, lane, value)
        every = self._f.splat(integer(1, "i1"), lane.width)
        self._masked_store("scatter", value, self._diverted(offset, mask), every)

    def _diverted(self, offset: Size, mask: Value) -> Value:
        """The lanes' addresses, with a harmless one for those that are hidden."""
        return self._f.select(mask, self.address(offset), self._spare(1))

    def _spare(self, lanes: int) -> Value:
        """Room on the stack, which all the function's buffers share."""
        f, array = self._f, f"[{lanes} x {self._element}]"
        return f.recall(array) or f.remember(array, Value(f.slot(array).text, "ptr"))

    def _zeros(self, lanes: int) -> Value:
        return Value("zeroinitializer", self._element, lanes)

    def _after(self, pointer: Value, count: Value) -> Value:
        text = f"getelementptr {self._element}, {pointer}, {count}"
        return self._f.pure(text, "ptr", 1, pointer, count)

    def _lowest_bit(self, bits: Value) -> Value:
        f = self._f
        text = f.call(f"cttz.{bits.element}", bits.element, bits, "i1 0")
        return f.convert("zext", f.pure(text, bits.element, 1, bits), "i64")


def _piece_lengths(mask: Value) -> list[int]:
    return [mask.lanes >> shift for shift in range(1, mask.lanes.bit_length())]
