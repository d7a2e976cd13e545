/* Loads damaged copies of an image, with their checksums repaired: fuzz_loader FILE SEED ROUNDS.
 * Nothing is run. It prints how many loaded and how many were refused. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "relayvm.h"

enum { CHECKSUM = 2, FILE_SIZE = 3, POOL_OFFSET = 4, POOL_CHECKSUM = 5, SECTIONS = 6, HEADER = 7 };
enum { SECTION_OFFSET = 3, SECTION_SIZE = 4, SECTION_ROW = 5 };

/* The loader maps its pages, and AddressSanitizer watches only malloc's. The link wraps these. */
void *__wrap_mmap64(void *address, size_t size) { return (void)address, malloc(size); }
int __wrap_munmap(void *address) { return free(address), 0; }
int __wrap_mprotect(void) { return 0; }
int __wrap_madvise(void) { return 0; }

static uint64_t state;

static uint64_t draw(uint64_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 24) % bound;
}

__attribute__((no_sanitize_address)) /* Most of the time would go here. */
static uint32_t crc32_of(const void *data, int64_t size) {
    static uint32_t table[256];
    if (!table[1])
        for (uint32_t byte = 0; byte < 256; byte++) {
            table[byte] = byte;
            for (int bit = 0; bit < 8; bit++)
                table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320u : 0);
        }
    uint32_t crc = ~0u;
    for (const uint8_t *byte = data; size--; byte++) crc = crc >> 8 ^ table[(crc ^ *byte) & 255];
    return ~crc;
}

/* A word of the header and directory, or of a section. Small tables get as many turns as large. */
static int64_t choose_word(const int64_t *original) {
    int64_t sections = original[SECTIONS], chosen = draw(sections + 3);
    const int64_t *row = original + HEADER + SECTION_ROW * chosen;
    if (chosen >= sections || row[SECTION_SIZE] < 8) return draw(HEADER + SECTION_ROW * sections);
    return row[SECTION_OFFSET] / 8 + draw(row[SECTION_SIZE] / 8);
}

static uint64_t choose_value(const int64_t *original, uint64_t word) {
    switch (draw(8)) {
    case 0: return word + draw(5) - 2;
    case 1: return word + 8 * (draw(9) - 4);
    case 2: return word ^ (uint64_t)1 << draw(64);
    case 3: return draw(48) - 4;
    case 4: return original[choose_word(original)];
    case 5: return ((uint64_t)1 << draw(64)) + draw(3) - 1;
    case 6: return original[FILE_SIZE + draw(2)] + 8 * (draw(9) - 4);
    default: return draw(original[FILE_SIZE]);
    }
}

static void repair_checksums(int64_t *words, int64_t size) {
    int64_t pool = words[POOL_OFFSET];
    if (pool < 8 * HEADER || pool > size) return;
    words[POOL_CHECKSUM] = crc32_of((char *)words + pool, size - pool);
    words[CHECKSUM] = crc32_of(words + CHECKSUM + 1, pool - 8 * (CHECKSUM + 1));
}

static volatile size_t seen;

static void read_port(RelayvmExecutable *executable, const RelayvmPort *port) {
    seen += strlen(port->name);
    for (int64_t axis = 0; axis < port->rank; axis++) {
        const char *name = relayvm_size_name(executable, port->shape[axis]);
        seen += name ? strlen(name) : 0;
    }
}

static void read_signatures(RelayvmExecutable *executable) {
    RelayvmEntry entry;
    RelayvmPort port;
    for (int64_t e = 0; relayvm_get_entry(executable, e, &entry); e++) {
        for (int64_t i = 0; relayvm_get_input(executable, entry.name, i, &port); i++)
            read_port(executable, &port);
        for (int64_t i = 0; relayvm_get_output(executable, entry.name, i, &port); i++)
            read_port(executable, &port);
    }
}

int main(int argc, char **argv) {
    static int64_t original[1 << 16], words[1 << 16];
    FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
    if (!file) return 2;
    int64_t whole = fread(original, 1, sizeof original, file), loaded = 0, refused = 0;
    fclose(file);
    if (whole != original[FILE_SIZE]) return 2;
    state = atoll(argv[2]);

    for (int64_t rounds = atoll(argv[3]); rounds--;) {
        int64_t size = whole;
        memcpy(words, original, size);
        for (int changes = 1 + draw(2) * draw(6); changes--;) {
            int64_t at = choose_word(original);
            words[at] = choose_value(original, words[at]);
        }
        if (draw(16) == 0) size = words[FILE_SIZE] = draw(whole);
        repair_checksums(words, size);

        RelayvmExecutable *executable;
        RelayvmError error;
        if (relayvm_load_bytes(words, size, 1, &executable, &error) == RELAYVM_OK) {
            read_signatures(executable);
            relayvm_free_executable(executable);
            loaded++;
        } else if (error.status == RELAYVM_FORMAT_ERROR && !strstr(error.message, "checksum")) {
            refused++;
        } else {
            printf("unexpected: %s\n", error.message);
            return 1;
        }
    }
    printf("%lld\n%lld\n", (long long)loaded, (long long)refused);
    return 0;
}
