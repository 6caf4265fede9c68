/* How the shim's libraries define CUDA's functions. `library.py` writes one line of these macros for each function.
 *
 * On x86-64 and AArch64, each argument of the calls that we answer travels as one 64-bit word, and a dim3 as two. So
 * one prototype serves them all: it takes more words than any has, and Python looks only at those that were passed. */
#include <stdint.h>

typedef uint64_t word;

/* `words` has the 16 arguments, and then the address of the caller. */
word tcgen05_answer(const char *name, const word *words);

#define ANSWERED(name)                                                                                           \
    word name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l,    \
              word m, word n, word o, word p) {                                                                  \
        word caller = (word)__builtin_return_address(0);                                                         \
        return tcgen05_answer(#name, (word[17]){a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, caller});        \
    }

/* Python has no entry under such a name, and tells the user so. */
extern const word tcgen05_no_words[17];
#define LACKING(stub, name) \
    static word stub(void) { return tcgen05_answer(name, tcgen05_no_words); }

#define ALIAS(name, target) word name() __attribute__((alias(#target)));
