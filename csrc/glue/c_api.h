/* The capsule that hotscope.h imports. */
#ifndef HS_C_API_H
#define HS_C_API_H

#include "store/compat.h"

HS_INTERNAL PyObject *hs_new_capsule(PyObject *base_of_variables);

#endif /* HS_C_API_H */
