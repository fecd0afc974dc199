executable('jit-timer', 'jit_timer.c', c_args: strict_args,
           dependencies: [kiln_dep, cuda_headers, libdl])
