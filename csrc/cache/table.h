/* A chained hash table of links that are embedded in other structs, found by (parent, label).
 *
 * Several links may have one address. Nothing here fails or runs Python code: a table that cannot
 * grow only gets slower. A zeroed table is empty. The caller does any locking.
 */
#ifndef HS_TABLE_H
#define HS_TABLE_H

#include "store/compat.h"

typedef struct hs_link {
    struct hs_link *next;  /* in its bucket */
    void *parent;
    Py_hash_t label;
} hs_link;

typedef struct {
    hs_link **buckets;  /* NULL while `only_bucket` will do */
    hs_link *only_bucket;
    size_t mask;
    size_t count;
} hs_table;

HS_INTERNAL void hs_table_add(hs_table *table, hs_link *link);
HS_INTERNAL void hs_table_remove(hs_table *table, hs_link *link);
/* Empties the table, and returns its links as one list. */
HS_INTERNAL hs_link *hs_table_drain(hs_table *table);

#define HS_TABLE_FOR_EACH(table, link) \
    for (size_t bucket = 0; bucket <= ((table)->buckets ? (table)->mask : 0); bucket++) \
        for (hs_link *link = (table)->buckets ? (table)->buckets[bucket] : (table)->only_bucket; \
             link != NULL; link = link->next)

/* The Python object whose first field `link` is. */
static inline PyObject *
hs_link_owner(void *link)
{
    return (PyObject *)((char *)link - sizeof(PyObject));
}

static inline hs_link **
hs_table_bucket(hs_table *table, const void *parent, Py_hash_t label)
{
    uint64_t mixed = ((uint64_t)label + (uintptr_t)parent) * UINT64_C(0x9E3779B97F4A7C15);
    mixed = (mixed ^ (mixed >> 32)) * UINT64_C(0x9E3779B97F4A7C15);
    return table->buckets ? &table->buckets[(mixed >> 32) & table->mask] : &table->only_bucket;
}

/* The first link with this address from `link` on, or NULL. */
static inline hs_link *
hs_link_seek(hs_link *link, const void *parent, Py_hash_t label)
{
    while (link != NULL && (link->label != label || link->parent != parent)) {
        link = link->next;
    }
    return link;
}

/* `parent` is only compared, so it may have been freed. */
static inline hs_link *
hs_table_find(hs_table *table, const void *parent, Py_hash_t label)
{
    return hs_link_seek(*hs_table_bucket(table, parent, label), parent, label);
}

#endif /* HS_TABLE_H */
