#include "cache/table.h"

#define FEWEST_BUCKETS 8

static void
push(hs_table *table, hs_link *link)
{
    hs_link **bucket = hs_table_bucket(table, link->parent, link->label);
    link->next = *bucket;
    *bucket = link;
    table->count++;
}

hs_link *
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

static HS_NOINLINE void
grow(hs_table *table)
{
    size_t size = Py_MAX(2 * (table->mask + 1), FEWEST_BUCKETS);
    hs_link **buckets = PyMem_Calloc(size, sizeof(hs_link *));
    if (buckets == NULL) {
        return;
    }
    hs_link *all = hs_table_drain(table);
    table->buckets = buckets;
    table->mask = size - 1;
    for (hs_link *next; all != NULL; all = next) {
        next = all->next;
        push(table, all);
    }
}

void
hs_table_add(hs_table *table, hs_link *link)
{
    if (HS_UNLIKELY(table->count > table->mask)) {
        grow(table);
    }
    push(table, link);
}

void
hs_table_remove(hs_table *table, hs_link *link)
{
    hs_link **place = hs_table_bucket(table, link->parent, link->label);
    while (*place != link) {
        place = &(*place)->next;
    }
    *place = link->next;
    table->count--;
}
