#include "cache/index.h"

/* A leaf's path or a branch's prefix. */

static inline Py_ssize_t
length_of(const hs_node *node)
{
    return node->sources ? PyTuple_GET_SIZE(node->sources) : ((const hs_branch *)node)->position;
}

static inline hs_step
step_of(const hs_node *node, Py_ssize_t position)
{
    if (node->sources == NULL) {
        return ((const hs_branch *)node)->prefix[position];
    }
    return (hs_step){PyTuple_GET_ITEM(node->sources, position),
                     ((const hs_leaf *)node)->hashes[position]};
}

/* The first position from `start` on at which the two differ, or one of them ends. */
static Py_ssize_t
parting_of(const hs_node *a, const hs_node *b, Py_ssize_t start)
{
    Py_ssize_t end = Py_MIN(length_of(a), length_of(b));
    for (; start < end; start++) {
        hs_step x = step_of(a, start), y = step_of(b, start);
        if (x.source != y.source || x.hash != y.hash) {
            break;
        }
    }
    return start;
}

static Py_hash_t
label_under(const hs_branch *branch, const hs_node *node)
{
    if (branch->position >= length_of(node)) {
        return HS_OTHERWISE;
    }
    hs_step step = step_of(node, branch->position);
    return step.source == branch->source ? step.hash : HS_OTHERWISE;
}

#ifdef HS_CHECK_INVARIANTS
static void
check_index(hs_index *index)
{
    if (index->size > 256) {
        return;
    }
    Py_ssize_t leaves = 0;
    HS_TABLE_FOR_EACH(&index->edges, each) {
        const hs_leaf *leaf = (hs_leaf *)each;
        if (leaf->node.sources == NULL) {
            continue;
        }
        leaves++;
        HS_REQUIRE(hs_index_has_lock_held(leaf));
        const hs_link *link = &leaf->node.link;
        for (const hs_branch *branch; (branch = link->parent) != NULL; link = &branch->node.link) {
            const hs_link *edge = &branch->node.link;
            HS_REQUIRE(parting_of(&branch->node, &leaf->node, 0) == branch->position);
            HS_REQUIRE(label_under(branch, &leaf->node) == link->label && branch->children > 0);
            HS_REQUIRE(hs_table_find(&index->edges, edge->parent, edge->label) == edge);
            HS_REQUIRE(hs_link_seek(edge->next, edge->parent, edge->label) == NULL);
            HS_REQUIRE(branch->last_used == NULL || hs_index_has_lock_held(branch->last_used));
        }
    }
    HS_REQUIRE(leaves == index->size && (index->size > 0 || index->edges.count == 0));
}
#else
#  define check_index(index) ((void)0)
#endif

/* The edge at which a path leaves the tree, what hangs there, and where the two part. */
typedef struct {
    hs_branch *parent;
    Py_hash_t label;
    hs_node *occupant;
    Py_ssize_t parting;
} place;

static inline place
locate(hs_index *index, Py_hash_t call, const hs_node *wanted)
{
    place at = {NULL, call, NULL, 0};
    while ((at.occupant = hs_index_child_lock_held(index, at.parent, at.label)) != NULL) {
        at.parting = parting_of(at.occupant, wanted, at.parting);
        if (at.occupant->sources != NULL || at.parting < length_of(at.occupant)) {
            break;
        }
        at.parent = (hs_branch *)at.occupant;
        at.label = label_under(at.parent, wanted);
    }
    return at;
}

static int
collides_at(place at, const hs_node *wanted)
{
    return at.occupant && at.parting == length_of(at.occupant) && at.parting == length_of(wanted);
}

hs_leaf *
hs_index_first_collision_lock_held(hs_index *index, Py_hash_t call, const hs_leaf *leaf)
{
    place at = locate(index, call, &leaf->node);
    return collides_at(at, &leaf->node) ? (hs_leaf *)at.occupant : NULL;
}

static void
attach(hs_index *index, hs_node *node, hs_branch *parent, Py_hash_t label)
{
    node->link.parent = parent;
    node->link.label = label;
    hs_table_add(&index->edges, &node->link);
    if (parent != NULL && label != HS_OTHERWISE) {
        parent->children++;
    }
}

static void
detach(hs_index *index, hs_node *node)
{
    hs_table_remove(&index->edges, &node->link);
    if (node->link.parent != NULL && node->link.label != HS_OTHERWISE) {
        ((hs_branch *)node->link.parent)->children--;
    }
}

/* Puts a branch above the occupants of an edge, to tell them from `wanted`. */
static hs_branch *
split(hs_index *index, place at, const hs_node *wanted)
{
    hs_branch *branch = PyMem_Malloc(sizeof(hs_branch) + (size_t)at.parting * sizeof(hs_step));
    if (branch == NULL) {
        return NULL;
    }
    const hs_node *goes_on = at.parting < length_of(at.occupant) ? at.occupant : wanted;
    branch->node.sources = NULL;
    branch->source = step_of(goes_on, at.parting).source;
    branch->last_used = NULL;
    branch->children = 0;
    branch->position = at.parting;
    for (Py_ssize_t i = 0; i < at.parting; i++) {
        branch->prefix[i] = step_of(wanted, i);
    }
    for (hs_node *node; (node = hs_index_child_lock_held(index, at.parent, at.label));) {
        detach(index, node);
        attach(index, node, branch, label_under(branch, node));
    }
    attach(index, &branch->node, at.parent, at.label);
    return branch;
}

/* Takes out a branch that tells nothing apart any more. What was beneath it moves up. */
static void
splice(hs_index *index, hs_branch *branch)
{
    hs_link edge = branch->node.link;
    detach(index, &branch->node);
    for (hs_node *node; (node = hs_index_child_lock_held(index, branch, HS_OTHERWISE));) {
        detach(index, node);
        attach(index, node, edge.parent, edge.label);
    }
    PyMem_Free(branch);
}

int
hs_index_add_lock_held(hs_index *index, Py_hash_t call, hs_leaf *leaf)
{
    place at = locate(index, call, &leaf->node);
    if (at.occupant != NULL && !collides_at(at, &leaf->node)) {
        if ((at.parent = split(index, at, &leaf->node)) == NULL) {
            return -1;
        }
        at.label = label_under(at.parent, &leaf->node);
    }
    Py_INCREF(hs_link_owner(leaf));
    attach(index, &leaf->node, at.parent, at.label);
    hs_eviction_add_lock_held(&index->eviction, &leaf->usage);
    hs_index_prefer_lock_held(leaf);
    index->size++;
    check_index(index);
    return 0;
}

PyObject *
hs_index_remove_lock_held(hs_index *index, hs_leaf *leaf)
{
    detach(index, &leaf->node);
    for (hs_branch *branch = leaf->node.link.parent, *above; branch != NULL; branch = above) {
        above = branch->node.link.parent;
        if (branch->children == 0) {
            splice(index, branch);
        }
        else if (branch->last_used == leaf) {
            branch->last_used = NULL;
        }
    }
    hs_eviction_remove_lock_held(&index->eviction, &leaf->usage);
    index->size--;
    check_index(index);
    return hs_link_owner(leaf);
}

hs_link *
hs_index_drain_lock_held(hs_index *index)
{
    hs_link *leaves = NULL;
    for (hs_link *link = hs_table_drain(&index->edges), *next; link != NULL; link = next) {
        next = link->next;
        if (((hs_node *)link)->sources == NULL) {
            PyMem_Free(link);
            continue;
        }
        hs_eviction_remove_lock_held(&index->eviction, &((hs_leaf *)link)->usage);
        link->next = leaves;
        leaves = link;
    }
    index->size = 0;
    return leaves;
}

void
hs_index_release(hs_link *leaves)
{
    for (hs_link *next; leaves != NULL; leaves = next) {
        next = leaves->next;
        Py_DECREF(hs_link_owner(leaves));
    }
}

int
hs_index_traverse(hs_index *index, visitproc visit, void *arg)
{
    HS_TABLE_FOR_EACH(&index->edges, link) {
        if (((hs_node *)link)->sources != NULL) {
            Py_VISIT(hs_link_owner(link));
        }
    }
    return 0;
}
