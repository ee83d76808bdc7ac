#include "state.h"

#include <string.h>

hs_thread hs_blank_thread = {.tstate_id = HS_NO_TSTATE};
uint64_t hs_drops;
uint64_t hs_recordings;

#ifdef HS_REMEMBER_THREAD
hs_remembered_thread hs_last;
#endif

int
hs_thread_grow_slots(hs_thread *thread)
{
    size_t count = (size_t)HS_LOAD(hs_var_count);
    count += count / 2;
    hs_slot *slots = PyMem_Calloc(count, sizeof(hs_slot));
    if (slots == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    if (thread->slots != NULL) {
        memcpy(slots, thread->slots, thread->slot_count * sizeof(hs_slot));
        PyMem_Free(thread->slots);
    }
    thread->slots = slots;
    thread->slot_count = count;
    return 0;
}
