/* A mock of NVIDIA's driver library, whose device memory is the host's. It writes down each call, and runs no kernel.
 */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  char calls[4096];    /* The latest, one to a line. */
  const char* failing; /* The function that gives an error. */
  int capturing;       /* Whether streams are in a graph capture. */
  int contextDepth;    /* Pushes less pops. */
  int parameterCount;  /* How many parameters of a launch to keep. */
  int64_t parameters[16];
  int64_t failingSample; /* If positive, a launch reports that this sample failed. */
} MockDriver;

extern MockDriver mockDriver;

#ifdef __cplusplus
}
#endif
