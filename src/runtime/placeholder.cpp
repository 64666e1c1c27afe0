#include "support/jit.h"
