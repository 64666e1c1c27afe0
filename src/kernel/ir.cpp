#include "kernel/ir.h"
