# The loader, as Python sees it.


cdef enum:
    TRIM_BYTES = 16 << 20


@cython.final
cdef class Image:
    """A loaded and verified image, from a path, bytes or a list of pieces. Its buffer is the image.

    With `allow_foreign`, bytes need hold no code for this processor. With `mapped`, a file is not
    copied.
    """

    cdef Executable* exe

    def __cinit__(self, source, bint verify, bint allow_foreign=False, bint mapped=False):
        cdef RelayvmError error
        cdef const unsigned char[::1] content
        cdef const char* path
        if isinstance(source, str):
            encoded = os.fsencode(source)
            if b"\0" in encoded:
                raise InputError(f"the path {source!r} holds a null character")
            path = encoded
            with nogil:
                self.exe = load_file(path, verify, mapped, &error)
        elif isinstance(source, list):
            self.exe = load_image(gather(source), verify, allow_foreign, &error)
        else:
            content = source
            data = &content[0] if content.shape[0] else NULL
            with nogil:
                self.exe = load_bytes(data, content.shape[0], verify, allow_foreign, &error)
        if self.exe == NULL:
            raise exception_for(&error, source if isinstance(source, str) else None)

    def __dealloc__(self):
        free_executable(self.exe)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.exe.image, self.exe.image_size, True, flags)

    @property
    def variant(self):
        """The index of the variant that this processor runs, or else of the first."""
        return self.exe.variant

    @property
    def needs_gpu(self):
        return needs_gpu(self.exe)


cdef Origin gather(list pieces) except *:
    """Moves the pieces into pages that the image will own, and gives back each one's memory."""
    cdef const unsigned char[::1] piece
    cdef int64_t size = sum(map(len, pieces)), end = size, trimmed = size
    cdef char* pages = map_pages(NO_FILE, size)
    if pages == NULL:
        raise errors.OutOfMemoryError("out of memory for the executable")
    advise_huge_pages(pages, size)
    while pieces:
        piece = pieces.pop()
        if piece.shape[0]:
            end -= piece.shape[0]
            memcpy(pages + end, &piece[0], piece.shape[0])
        if trimmed - end > TRIM_BYTES:
            return_free_pages()
            trimmed = end
    return Origin(NO_FILE, pages, size, True)
