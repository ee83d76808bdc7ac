#include "cache/module.h"

hs_module_parts hs_module;
