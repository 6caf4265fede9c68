/* Passes each call to Python: to the process's own interpreter if it has one, and otherwise to one that starts here.
 * This library is loaded into every process of a run, so it does nothing until it is called. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shim.h"

/* Python's stable ABI, found by name so that one build serves every version and needs no headers. */
#define PYTHON(result, name) ((result(*)())dlsym(RTLD_DEFAULT, #name))

enum { DEINITIALIZED = 4, UNKNOWN = 999, UNANSWERED = -1 };

const word tcgen05_no_words[17];

static void (*callback)(const char *name, const word *words, int64_t *result);
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

static void fail(const char *problem) {
    fprintf(stderr, "tcgen05: error: %s\n", problem);
    _exit(1);
}

static void start_python(void) {
    const char *library = getenv("TCGEN05_LIBPYTHON"), *program = getenv("TCGEN05_PYTHON");
    if (!library || !*library || !program)
        fail("an executable needs Python as a shared library, and none was found: install libpython3 for this Python");
    if (!dlopen(library, RTLD_NOW | RTLD_GLOBAL)) fail(dlerror());
    PYTHON(void, Py_SetProgramName)(PYTHON(void *, Py_DecodeLocale)(program, NULL)); /* selects its environment */
    PYTHON(void, Py_InitializeEx)(0);

    /* Python's signal module takes over Ctrl-C when it is first imported, and that belongs to the program. */
    struct sigaction own;
    sigaction(SIGINT, NULL, &own);
    PYTHON(void *, PyImport_ImportModule)("signal");
    sigaction(SIGINT, &own, NULL);
    PYTHON(void *, PyEval_SaveThread)();
}

static void find_callback(void) {
    pthread_mutex_lock(&starting);
    if (!PYTHON(int, Py_IsInitialized) || !PYTHON(int, Py_IsInitialized)()) start_python();
    pthread_mutex_unlock(&starting);

    int state = PYTHON(int, PyGILState_Ensure)();
    void *entry = PYTHON(void *, PyImport_ImportModule)("tcgen05.virtual.calls.entry");
    void *address = entry ? PYTHON(void *, PyObject_GetAttrString)(entry, "CALLBACK_ADDRESS") : NULL;
    if (!address) {
        PYTHON(void, PyErr_Print)();
        fail("this process's Python could not load the virtual GPU: install tcgen05 in its environment");
    }
    callback = PYTHON(void *, PyLong_AsVoidPtr)(address);
    PYTHON(void, PyGILState_Release)(state);
}

word tcgen05_answer(const char *name, const word *words) {
    if (!callback) find_callback();
    if (!PYTHON(int, Py_IsInitialized)()) return DEINITIALIZED; /* a destructor, after Python has ended */
    if (!PYTHON(void *, PyGILState_GetThisThreadState)()) {
        /* Never released, so that the thread keeps its current context and last error between calls. */
        PYTHON(int, PyGILState_Ensure)();
        PYTHON(void *, PyEval_SaveThread)();
    }
    int64_t result = UNANSWERED;
    callback(name, words, &result);
    if (result != UNANSWERED) return result;
    PYTHON(void, PyErr_SetInterrupt)(); /* Ctrl-C cut the call short, so let the program's own Python code see it */
    return UNKNOWN;
}

/* For the tables of C++ virtual functions that an adapter fills in. */
word tcgen05_zero(void) { return 0; }
word tcgen05_one(void) { return 1; }
