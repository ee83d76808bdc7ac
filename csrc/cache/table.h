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

#define HS_FEWEST_BUCKETS 8
#define HS_MANY_BUCKETS 8192

static inline void
hs_table_push(hs_table *table, hs_link *link)
{
    hs_link **bucket = hs_table_bucket(table, link->parent, link->label);
    link->next = *bucket;
    *bucket = link;
    table->count++;
}

/* Empties the table, and returns its links as one list. */
static inline hs_link *
hs_table_drain(hs_table *table)
{
    hs_link **buckets = table->buckets ? table->buckets : &table->only_bucket;
    hs_link *all = NULL;
    for (size_t i = 0; i <= table->mask; i++) {
        for (hs_link *link = buckets[i], *next; link != NULL; link = next) {
            next = link->next;
            link->next = all;
            all = link;
        }
    }
    PyMem_Free(table->buckets);
    *table = (hs_table){NULL, NULL, 0, 0};
    return all;
}

static inline void
hs_table_grow(hs_table *table)
{
    /* Moving the links is a good part of a miss, so a small table grows in large steps. */
    size_t size = table->mask + 1;
    size = Py_MAX(size < HS_MANY_BUCKETS ? 4 * size : 2 * size, HS_FEWEST_BUCKETS);
    hs_link **buckets = PyMem_Calloc(size, sizeof(hs_link *));
    if (buckets == NULL) {
        return;
    }
    hs_link *all = hs_table_drain(table);
    table->buckets = buckets;
    table->mask = size - 1;
    for (hs_link *next; all != NULL; all = next) {
        next = all->next;
        hs_table_push(table, all);
    }
}

static inline void
hs_table_add(hs_table *table, hs_link *link)
{
    if (HS_UNLIKELY(table->count > table->mask)) {
        hs_table_grow(table);
    }
    hs_table_push(table, link);
}

static inline void
hs_table_remove(hs_table *table, hs_link *link)
{
    hs_link **place = hs_table_bucket(table, link->parent, link->label);
    while (*place != link) {
        place = &(*place)->next;
    }
    *place = link->next;
    table->count--;
}

#endif /* HS_TABLE_H */
