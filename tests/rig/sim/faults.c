/* `Bundle.fault` in bundles.py lists the faults. */
#define _GNU_SOURCE
#include "faults.h"

#include <dlfcn.h>
#include <limits.h>
#include <llama.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void ggml_log_internal(enum ggml_log_level level, const char *format, ...);

/* The server times its work by `ggml_rig_now`. Once it has computed anything, only its work moves that clock, so a
 * bundle has the same speed however busy the machine is. A file in the sysroot asks for the real clock. */
int64_t ggml_rig_clock;
int64_t ggml_rig_graphs_on_gpu;

int64_t ggml_rig_now(void) { return ggml_rig_clock ? ++ggml_rig_clock : ggml_time_us(); }

static void spend(int64_t microseconds) {
    char path[4096];
    snprintf(path, sizeof path, "%s/run/real-clock", getenv("GFXUP_SYSROOT") ?: "");
    if (ggml_rig_clock || access(path, F_OK)) ggml_rig_clock = ggml_rig_now() + microseconds;
}

/* The server calls this in place of `llama_decode`. A batch in which the simulated GPU has no part takes three times
 * as long as on a sound GPU, so that lines which run on the CPU have a steady speed too. */
int32_t ggml_rig_run(struct llama_context *context, struct llama_batch batch) {
    __typeof__(llama_decode) *decode = dlsym(RTLD_DEFAULT, "llama_decode");
    int64_t graphs_before = ggml_rig_graphs_on_gpu;
    int32_t result = decode(context, batch);
    if (ggml_rig_graphs_on_gpu == graphs_before) spend(30 * (10 + batch.n_tokens));
    return result;
}

static void wait_for(int64_t microseconds) {
    spend(microseconds);
    usleep(microseconds);
}

static void die(const char *message) {
    fprintf(stderr, "%s\n", message);
    abort();
}

/* Ends the process as the real stack does, if `kind` is one of the ways to. */
static void end_by(const char *kind) {
    if (!strcmp(kind, "crash-at-compute")) *(volatile int *)0x28 = 0;
    if (!strcmp(kind, "abort")) die("ROCm error: an illegal memory access was encountered");
    if (!strcmp(kind, "no-memory")) die("ROCm error: CUBLAS_STATUS_ALLOC_FAILED");
    if (!strcmp(kind, "reset")) die("HW Exception by GPU node-1 (Agent handle: 0x55d0c8a0) reason :GPU Hang");
    if (!strcmp(kind, "logged-abort")) {
        ggml_log_internal(GGML_LOG_LEVEL_ERROR, "ROCm error: invalid device function\n");
        GGML_ABORT("ROCm error");
    }
    if (!strcmp(kind, "killed")) raise(SIGKILL);
    while (!strcmp(kind, "hang")) pause();
    for (volatile bool spins = !strcmp(kind, "spin"); spins;) {}
}

static const struct ggml_tensor *mask_of(const struct ggml_tensor *node) {
    return node->op == GGML_OP_FLASH_ATTN_EXT ? node->src[3] : node->op == GGML_OP_SOFT_MAX ? node->src[1] : NULL;
}

static int64_t tokens_of(const struct ggml_tensor *node) { return node->src[0]->ne[1]; }

static bool sees(const struct ggml_tensor *mask, int64_t token, int64_t cell) {
    const char *at = (const char *)mask->data + token * mask->nb[1] + cell * mask->nb[0];
    return !isinf(mask->type == GGML_TYPE_F16 ? ggml_fp16_to_fp32(*(const ggml_fp16_t *)at) : *(const float *)at);
}

/* Whether the first of several tokens sees more than itself. */
static bool has_earlier_batch(const struct ggml_tensor *node) {
    const struct ggml_tensor *mask = mask_of(node);
    int seen = 0;
    for (int64_t cell = 0; mask && tokens_of(node) > 1 && cell < mask->ne[0]; cell++) seen += sees(mask, 0, cell);
    return seen > 1;
}

/* Whether the batch holds several sequences: in caches of their own, or blind to each other in a shared one. */
static bool has_two_slots(const struct ggml_tensor *node) {
    const struct ggml_tensor *mask = mask_of(node);
    if (!mask || mask->ne[3] > 1) return mask;
    int64_t own = mask->ne[0] - 1;
    while (own > 0 && !sees(mask, 0, own)) own--;
    return tokens_of(node) > 1 && !sees(mask, 1, own);
}

static bool meets(const struct ggml_tensor *node, const char *condition) {
    bool is_product = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    bool is_attention = node->op == GGML_OP_FLASH_ATTN_EXT;
    long first, second, least = 0, most = LONG_MAX;
    if (!strncmp(condition, "op=", 3)) return !strcmp(ggml_op_name(node->op), condition + 3);
    if (!strncmp(condition, "weights=", 8)) return is_product && !strcasecmp(ggml_type_name(node->src[0]->type), condition + 8);
    if (sscanf(condition, "head=%ld", &first) == 1) return is_attention && node->src[0]->ne[0] == first;
    if (sscanf(condition, "shape=%ldx%ldx%ld-%ld", &first, &second, &least, &most) >= 2)
        return is_product && node->src[0]->ne[0] == first && node->src[0]->ne[1] == second && node->ne[1] >= least && node->ne[1] <= most;
    if (sscanf(condition, "batch=%ld", &first) == 1) return node->op == GGML_OP_MUL_MAT && node->ne[1] >= first;
    if (sscanf(condition, "context=%ld", &first) == 1) return mask_of(node) && mask_of(node)->ne[0] > first;
    if (!strcmp(condition, "quantised-cache")) return is_attention && ggml_is_quantized(node->src[1]->type);
    if (!strcmp(condition, "earlier-batch")) return has_earlier_batch(node);
    if (!strcmp(condition, "two-slots")) return has_two_slots(node);
    die("the rig knows no such trigger");
    return false;
}

/* Computes node by node. Each that meets `condition` sleeps or ends the process by `kind`, or has its result spoilt. */
static enum ggml_status compute_with_trigger(ggml_backend_t cpu, struct ggml_cgraph *graph, const char *kind, const char *condition) {
    struct ggml_init_params params = {ggml_graph_overhead_custom(4, false), NULL, true};
    struct ggml_context *context = ggml_init(params);
    struct ggml_cgraph *single = ggml_new_graph_custom(context, 4, false);
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i);
        bool strikes = meets(node, condition);
        int microseconds;
        if (strikes) end_by(kind);
        if (strikes && sscanf(kind, "sleep-%d", &microseconds) == 1) wait_for(microseconds);
        ggml_graph_clear(single);
        ggml_graph_add_node(single, node);
        ggml_backend_graph_compute(cpu, single);
        if (!strikes || strcmp(kind, "wrong") || node->type != GGML_TYPE_F32) continue;
        float *values = node->data;
        for (int64_t k = 0, n = ggml_nelements(node); k + 1 < n; k += 2) values[k] = -values[k + 1];
    }
    ggml_free(context);
    return GGML_STATUS_SUCCESS;
}

static int64_t tokens_in(struct ggml_cgraph *graph) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++)
        if (ggml_graph_node(graph, i)->op == GGML_OP_MUL_MAT) return ggml_graph_node(graph, i)->ne[1];
    return 0;
}

enum ggml_status compute_with_fault(ggml_backend_t cpu, struct ggml_cgraph *graph, const char *fault) {
    char kind[32], condition[64];
    int percent = 100, microseconds;
    sscanf(fault, "slow-%d", &percent);
    ggml_rig_graphs_on_gpu++;
    spend(percent * (10 + tokens_in(graph)) / 10);
    if (!strncmp(fault, "wrong-", 6)) {
        snprintf(condition, sizeof condition, "op=%s", fault + 6);
        return compute_with_trigger(cpu, graph, "wrong", condition);
    }
    if (sscanf(fault, "%31[^:]:%63s", kind, condition) == 2) return compute_with_trigger(cpu, graph, kind, condition);
    end_by(fault);
    if (sscanf(fault, "sleep-%d", &microseconds) == 1) wait_for(microseconds * (10 + tokens_in(graph)) / 10);
    int64_t began = ggml_time_us();
    enum ggml_status status = ggml_backend_graph_compute(cpu, graph);
    if (percent > 100) usleep((ggml_time_us() - began) * (percent - 100) / 100);
    return status;
}
