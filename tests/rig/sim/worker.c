/* usage: rpc-server HOST:PORT   Serves the CPU through ggml's real RPC backend. */
#include "ggml-cpu.h"
#include "ggml-rpc.h"

int main(int count, char **arguments) {
    if (count != 2) return 2;
    ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    ggml_backend_rpc_start_server(arguments[1], NULL, 1, 1, &cpu);
    return 1;
}
