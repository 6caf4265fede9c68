/* The calls that nvcc generates. A large library makes tens of thousands as it loads, so they do not go to Python. */
#include <pthread.h>
#include <stdlib.h>

#include "shim.h"

typedef struct { unsigned x, y, z; } dim3;

/* `calls/registered.py` reads the first two fields. */
typedef struct Registration {
    void **fat_binary;
    const char *name;
    const void *host_address;
    int is_managed;
    struct Registration *next;
} Registration;

static Registration *registrations;
static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;

static void add(void **fat_binary, const void *host_address, const char *name, int is_managed) {
    Registration *added = malloc(sizeof *added);
    pthread_mutex_lock(&registering);
    *added = (Registration){fat_binary, name, host_address, is_managed, registrations};
    registrations = added;
    pthread_mutex_unlock(&registering);
}

const Registration *tcgen05_registration(const void *host_address) {
    const Registration *each = registrations;
    while (each && each->host_address != host_address) each = each->next;
    return each;
}

void **__cudaRegisterFatBinary(void *wrapper) {
    void **fat_binary = malloc(sizeof *fat_binary);
    *fat_binary = wrapper;
    return fat_binary;
}

void __cudaRegisterFatBinaryEnd(void **fat_binary) {}
void __cudaUnregisterFatBinary(void **fat_binary) {}

void __cudaRegisterFunction(void **fat_binary, const void *host, const char *device, const char *name) {
    add(fat_binary, host, name, 0);
}

void __cudaRegisterVar(void **fat_binary, const void *host, const char *device, const char *name) {
    add(fat_binary, host, name, 0);
}

void __cudaRegisterManagedVar(void **fat_binary, void **host_pointer, const char *device, const char *name) {
    add(fat_binary, host_pointer, name, 1);
}

/* Host code calls this before it touches a __managed__ variable, which it reaches through a pointer. */
char __cudaInitModule(void **fat_binary) {
    for (const Registration *each = registrations; each; each = each->next)
        if (each->is_managed && each->fat_binary == fat_binary)
            if (tcgen05_answer("cudaGetSymbolAddress", (word[17]){(word)each->host_address, (word)each->host_address}))
                return 0;
    return 1;
}

/* The host function stands for its kernel. */
int __cudaGetKernel(const void **kernel, const void *host) {
    *kernel = host;
    return 0;
}

/* What stands between <<< and >>>. It is a stack because a launch's arguments may launch kernels too. */
typedef struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    void *stream;
    struct Configuration *outer;
} Configuration;

static _Thread_local Configuration *pending;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    Configuration *pushed = malloc(sizeof *pushed);
    *pushed = (Configuration){grid, block, shared_bytes, stream, pending};
    pending = pushed;
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void **stream) {
    enum { MISSING_CONFIGURATION = 52 };
    Configuration *popped = pending;
    if (!popped) return MISSING_CONFIGURATION;
    *grid = popped->grid, *block = popped->block, *shared_bytes = popped->shared_bytes, *stream = popped->stream;
    pending = popped->outer;
    free(popped);
    return 0;
}
