/* The faults that strike while a graph is computed. */
#pragma once
#include "ggml-backend.h"

/* Computes `graph` on `cpu` as a GPU with `fault` would. */
enum ggml_status compute_with_fault(ggml_backend_t cpu, struct ggml_cgraph *graph, const char *fault);
